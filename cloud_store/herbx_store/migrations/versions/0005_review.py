"""The review queue and stations' drift."""

import sqlalchemy as sa
from alembic import op

revision = "0005_review"
down_revision = "0004_console"


def upgrade() -> None:
    op.create_table(
        "review_queue",
        sa.Column("tray_id", sa.String(length=32), nullable=False),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("pool", sa.Text(), nullable=False),
        sa.Column("site", sa.Text(), nullable=False),
        sa.Column("day", sa.Integer(), nullable=False),
        sa.Column("why", sa.Text(), nullable=False),
        sa.Column("worth", sa.Float(), nullable=False),
        sa.Column("audit", sa.Boolean(), nullable=False),
        sa.Column("waiting", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("tray_id", "position", name="pk_review_queue"),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "ix_review_queue_pool_audit_waiting_site_worth_day",
        "review_queue",
        ["pool", "audit", "waiting", "site", "worth", "day"],
    )
    op.create_table(
        "drift",
        sa.Column("device_id", sa.String(length=32), nullable=False),
        sa.Column("baseline_from", sa.DateTime(), nullable=True),
        sa.Column("baseline_by", sa.Text(), nullable=True),
        sa.Column("checked_to", sa.DateTime(), nullable=True),
        sa.Column("changed", sa.JSON(), nullable=False),
        sa.Column("report", sa.JSON(none_as_null=True), nullable=True),
        sa.PrimaryKeyConstraint("device_id", name="pk_drift"),
    )
