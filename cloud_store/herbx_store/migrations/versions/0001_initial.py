"""The first release's schema. A released migration never changes: add another."""

import sqlalchemy as sa
from alembic import op

revision = "0001_initial"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "accounts",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("password_hash", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("disabled_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("name", name="pk_accounts"),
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
        "drift",
        sa.Column("device_id", sa.String(length=32), nullable=False),
        sa.Column("baseline_from", sa.DateTime()),
        sa.Column("baseline_by", sa.Text()),
        sa.Column("checked_to", sa.DateTime()),
        sa.Column("changed", sa.JSON(), nullable=False),
        sa.Column("report", sa.JSON(none_as_null=True)),
        sa.PrimaryKeyConstraint("device_id", name="pk_drift"),
    )
    op.create_table(
        "duplicates",
        sa.Column("pool", sa.Text(), nullable=False),
        sa.Column("tray_id", sa.String(length=32), nullable=False),
        sa.Column("other_id", sa.String(length=32), nullable=False),
        sa.PrimaryKeyConstraint("pool", "tray_id", "other_id", name="pk_duplicates"),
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
        "jobs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("started_at", sa.DateTime(), nullable=False),
        sa.Column("ended_at", sa.DateTime()),
        sa.Column("error", sa.Text()),
        sa.Column("result", sa.JSON(none_as_null=True)),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
    )
    op.create_index("ix_jobs_kind_subject", "jobs", ["kind", "subject"])
    op.create_table(
        "label_batches",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("pool", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("note", sa.Text()),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("undone_by", sa.Text()),
        sa.Column("undone_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("id", name="pk_label_batches"),
    )
    op.create_index("ix_label_batches_pool", "label_batches", ["pool"])
    op.create_table(
        "labels",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("batch_id", sa.Integer(), nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("target", sa.String(length=32), nullable=False),
        sa.Column("position", sa.Integer()),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("share", sa.Float()),
        sa.Column("random_pick", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_labels"),
    )
    op.create_index("ix_labels_batch_id", "labels", ["batch_id"])
    op.create_index("ix_labels_target_position", "labels", ["target", "position"])
    op.create_table(
        "ledger",
        sa.Column("sequence", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("entry", sa.Text(), nullable=False),
        sa.Column("keyid", sa.String(length=64), nullable=False),
        sa.Column("signature", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("sequence", name="pk_ledger"),
    )
    op.create_table(
        "logins",
        sa.Column("secret_sha256", sa.String(length=64), nullable=False),
        sa.Column("account", sa.Text(), nullable=False),
        sa.Column("purpose", sa.Text()),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("expires_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("secret_sha256", name="pk_logins"),
    )
    op.create_index("ix_logins_account", "logins", ["account"])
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
        sa.Column("share", sa.Float()),
        sa.PrimaryKeyConstraint("id", name="pk_lots"),
    )
    op.create_index("ix_lots_model_sha256", "lots", ["model_sha256"])
    op.create_index("ix_lots_received_at", "lots", ["received_at"])
    op.create_table(
        "model_versions",
        sa.Column("sha256", sa.String(length=64), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("manifest", sa.JSON(), nullable=False),
        sa.Column("metrics", sa.JSON(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("registered_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("sha256", name="pk_model_versions"),
        sa.UniqueConstraint("name", "number", name="uq_model_versions_name_number"),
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
        "photos",
        sa.Column("tray_id", sa.String(length=32), nullable=False),
        sa.Column("pool", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("lot", sa.Text()),
        sa.Column("face_key", sa.String(length=32), nullable=False),
        sa.Column("fingerprints", sa.LargeBinary(), nullable=False),
        sa.Column("compared", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("tray_id", name="pk_photos"),
    )
    op.create_index("ix_photos_pool", "photos", ["pool"])
    op.create_table(
        "pools",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("classes", sa.JSON(), nullable=False),
        sa.Column("authentic", sa.Text(), nullable=False),
        sa.Column("synthetic", sa.Boolean(), nullable=False),
        sa.Column("splits_revision", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_pools"),
    )
    op.create_table(
        "release_files",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_release_files"),
    )
    op.create_table(
        "restores",
        sa.Column("restored_at", sa.DateTime(), nullable=False),
        sa.Column("backed_up_at", sa.DateTime(), nullable=False),
        sa.Column("resumed_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("restored_at", name="pk_restores"),
    )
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
        "set_aside",
        sa.Column("sha256", sa.String(length=64), nullable=False),
        sa.Column("device_id", sa.String(length=32), nullable=False),
        sa.Column("received_at", sa.DateTime(), nullable=False),
        sa.Column("size_bytes", sa.Integer(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("sha256", "device_id", name="pk_set_aside"),
    )
    op.create_index("ix_set_aside_received_at", "set_aside", ["received_at"])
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
        "splits",
        sa.Column("pool", sa.Text(), nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("split", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("pool", "scope", "key", name="pk_splits"),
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
        "uploads",
        sa.Column("device_id", sa.String(length=32), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("size_bytes", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("device_id", name="pk_uploads"),
    )
