"""The labelled pool."""

import sqlalchemy as sa
from alembic import op

revision = "0002_pool"
down_revision = "0001_records"


def upgrade() -> None:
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
        "duplicates",
        sa.Column("pool", sa.Text(), nullable=False),
        sa.Column("tray_id", sa.String(length=32), nullable=False),
        sa.Column("other_id", sa.String(length=32), nullable=False),
        sa.PrimaryKeyConstraint("pool", "tray_id", "other_id", name="pk_duplicates"),
    )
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
        "splits",
        sa.Column("pool", sa.Text(), nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("split", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("pool", "scope", "key", name="pk_splits"),
    )
