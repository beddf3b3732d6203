"""How much each station has added today."""

import sqlalchemy as sa
from alembic import op

revision = "0010_uploads"
down_revision = "0005_review"


def upgrade() -> None:
    op.create_table(
        "uploads",
        sa.Column("device_id", sa.String(length=32), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("size_bytes", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("device_id", name=op.f("pk_uploads")),
    )
