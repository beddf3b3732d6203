"""Libraries: a pool with no authentic class, a tray's claim, and changes to a pool's classes."""

import sqlalchemy as sa
from alembic import op

revision = "0002_libraries"
down_revision = "0001_initial"


def upgrade() -> None:
    with op.batch_alter_table("pools") as pools:
        pools.alter_column("authentic", existing_type=sa.Text(), nullable=True)
    op.add_column("trays", sa.Column("claim", sa.Text()))
    op.create_table(
        "class_changes",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("pool", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("target", sa.Text()),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("undone_by", sa.Text()),
        sa.Column("undone_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("id", name="pk_class_changes"),
    )
