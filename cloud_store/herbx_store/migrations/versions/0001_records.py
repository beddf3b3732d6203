"""Devices and what they send."""

import sqlalchemy as sa
from alembic import op

revision = "0001_records"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "devices",
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("site", sa.Text(), nullable=False),
        sa.Column("key_sha256", sa.String(length=64), nullable=False),
        sa.Column("key_set_at", sa.DateTime(), nullable=False),
        sa.Column("key_change_due", sa.Boolean(), nullable=False),
        sa.Column("enrolled_at", sa.DateTime(), nullable=False),
        sa.Column("certificate_expires_at", sa.DateTime()),
        sa.Column("revoked_at", sa.DateTime()),
        sa.Column("revoked_reason", sa.Text()),
        sa.Column("connected", sa.Boolean(), nullable=False),
        sa.Column("seen_at", sa.DateTime()),
        sa.Column("status", sa.JSON(none_as_null=True)),
        sa.PrimaryKeyConstraint("id", name="pk_devices"),
    )
    op.create_table(
        "enrolment_tokens",
        sa.Column("secret_sha256", sa.String(length=64), nullable=False),
        sa.Column("site", sa.Text(), nullable=False),
        sa.Column("device_id", sa.String(length=32), nullable=False),
        sa.Column("tuf_root", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.DateTime(), nullable=False),
        sa.Column("used_by_key_sha256", sa.String(length=64)),
        sa.PrimaryKeyConstraint("secret_sha256", name="pk_enrolment_tokens"),
    )
    op.create_table(
        "restores",
        sa.Column("restored_at", sa.DateTime(), nullable=False),
        sa.Column("backed_up_at", sa.DateTime(), nullable=False),
        sa.Column("resumed_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("restored_at", name="pk_restores"),
    )
    op.create_table(
        "lots",
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("device_id", sa.String(length=32), nullable=False),
        sa.Column("site", sa.Text(), nullable=False),
        sa.Column("reference", sa.Text(), nullable=False),
        sa.Column("supplier", sa.Text(), nullable=False),
        sa.Column("claim", sa.Text(), nullable=False),
        sa.Column("model_name", sa.Text(), nullable=False),
        sa.Column("model_sha256", sa.String(length=64), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("received_at", sa.DateTime(), nullable=False),
        sa.Column("record", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_lots"),
    )
    op.create_index("ix_lots_model_sha256", "lots", ["model_sha256"])
    op.create_index("ix_lots_received_at", "lots", ["received_at"])
    op.create_table(
        "lot_revisions",
        sa.Column("lot_id", sa.String(length=32), nullable=False),
        sa.Column("sha256", sa.String(length=64), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("received_at", sa.DateTime(), nullable=False),
        sa.Column("record", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("lot_id", "sha256", name="pk_lot_revisions"),
    )
    op.create_table(
        "trays",
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("device_id", sa.String(length=32)),
        sa.Column("site", sa.Text(), nullable=False),
        sa.Column("lot_id", sa.String(length=32)),
        sa.Column("sequence", sa.BigInteger()),
        sa.Column("captured_at", sa.DateTime()),
        sa.Column("received_at", sa.DateTime(), nullable=False),
        sa.Column("model_name", sa.Text(), nullable=False),
        sa.Column("model_sha256", sa.String(length=64)),
        sa.Column("latency_ms", sa.Float()),
        sa.Column("synthetic", sa.Boolean(), nullable=False),
        sa.Column("specimen_count", sa.Integer(), nullable=False),
        sa.Column("record", sa.JSON()),
        sa.PrimaryKeyConstraint("id", name="pk_trays"),
    )
    op.create_index("ix_trays_device_id_received_at", "trays", ["device_id", "received_at"])
    op.create_index("ix_trays_lot_id", "trays", ["lot_id"])
    op.create_index("ix_trays_model_name_received_at", "trays", ["model_name", "received_at"])
    op.create_table(
        "specimens",
        sa.Column("tray_id", sa.String(length=32), nullable=False),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("x", sa.Integer(), nullable=False),
        sa.Column("y", sa.Integer(), nullable=False),
        sa.Column("width", sa.Integer(), nullable=False),
        sa.Column("height", sa.Integer(), nullable=False),
        sa.Column("predicted", sa.Text()),
        sa.Column("confidence", sa.Float()),
        sa.Column("probabilities", sa.JSON()),
        sa.Column("verdict", sa.Text()),
        sa.Column("reason", sa.Text()),
        sa.Column("unfamiliarity", sa.Float()),
        sa.PrimaryKeyConstraint("tray_id", "position", name="pk_specimens"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "crops",
        sa.Column("tray_id", sa.String(length=32), nullable=False),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("pack", sa.String(length=64), nullable=False),
        sa.Column("start", sa.Integer(), nullable=False),
        sa.Column("length", sa.Integer(), nullable=False),
        sa.Column("sha256", sa.String(length=64), nullable=False),
        sa.PrimaryKeyConstraint("tray_id", "position", name="pk_crops"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "frame_parts",
        sa.Column("tray_id", sa.String(length=32), nullable=False),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("pack", sa.String(length=64), nullable=False),
        sa.Column("start", sa.Integer(), nullable=False),
        sa.Column("length", sa.Integer(), nullable=False),
        sa.Column("sha256", sa.String(length=64), nullable=False),
        sa.Column("part_count", sa.Integer(), nullable=False),
        sa.Column("frame_sha256", sa.String(length=64), nullable=False),
        sa.PrimaryKeyConstraint("tray_id", "position", name="pk_frame_parts"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "packets",
        sa.Column("record_id", sa.String(length=32), nullable=False),
        sa.Column("part", sa.Text(), nullable=False),
        sa.Column("sha256", sa.String(length=64), nullable=False),
        sa.Column("site", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("record_id", "part", name="pk_packets"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "set_aside",
        sa.Column("sha256", sa.String(length=64), nullable=False),
        sa.Column("device_id", sa.String(length=32), nullable=False),
        sa.Column("received_at", sa.DateTime(), nullable=False),
        sa.Column("size_bytes", sa.Integer(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("sha256", "device_id", name="pk_set_aside"),
    )
    op.create_index("ix_set_aside_received_at", "set_aside", ["received_at"])
