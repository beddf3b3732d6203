"""Model versions and their release. A decision, its ledger entry and signatures commit as one."""

from sqlalchemy import JSON, Column, Integer, LargeBinary, String, Table, Text, UniqueConstraint

from herbx_store.schema.base import Moment, metadata

model_versions = Table(
    "model_versions",
    metadata,
    Column("sha256", String(64), primary_key=True),
    Column("name", Text, nullable=False),
    Column("number", Integer, nullable=False),
    Column("manifest", JSON, nullable=False),
    Column("metrics", JSON, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("registered_at", Moment, nullable=False),
    UniqueConstraint("name", "number"),
)

# The TUF repository's metadata, the plan, and the state of each model's rollout.
release_files = Table(
    "release_files",
    metadata,
    Column("name", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

ledger = Table(
    "ledger",
    metadata,
    Column("sequence", Integer, primary_key=True, autoincrement=False),
    Column("entry", Text, nullable=False),
    Column("keyid", String(64), nullable=False),
    Column("signature", Text, nullable=False),
)
