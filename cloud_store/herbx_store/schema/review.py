"""What is worth an expert's look, and how each station's pictures have changed."""

from sqlalchemy import JSON, Boolean, Column, Float, Index, Integer, String, Table, Text

from herbx_store.schema.base import Moment, metadata

review_queue = Table(
    "review_queue",
    metadata,
    Column("tray_id", String(32), primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("pool", Text, nullable=False),
    Column("site", Text, nullable=False),
    Column("day", Integer, nullable=False),  # Of arrival, as an ordinal.
    Column("why", Text, nullable=False),
    Column("worth", Float, nullable=False),  # In the audit sample, a random number.
    Column("audit", Boolean, nullable=False),
    Column("waiting", Boolean, nullable=False),
    Index(None, "pool", "audit", "waiting", "site", "worth", "day"),
    sqlite_with_rowid=False,
)

drift = Table(
    "drift",
    metadata,
    Column("device_id", String(32), primary_key=True),
    Column("baseline_from", Moment),  # Null until an operator asks for a new baseline.
    Column("baseline_by", Text),
    Column("checked_to", Moment),  # When the last tray that `report` covers arrived.
    Column("changed", JSON, nullable=False),  # The measures that are in alert.
    Column("report", JSON(none_as_null=True)),
)
