"""One signature over every byte of a report, alike in HTML, JSON and CSV.

The seal is the last thing in the file, after all that users typed, so their text is never taken for
it. It reads `herbx-seal:1:CERTIFICATE:SUMMARY:SIGNATURE`, or `herbx-seal:none`.
"""

import codecs
import json
import re
import zlib
from base64 import b64decode, b64encode
from typing import NamedTuple

from pydantic import ValidationError

from herbx_base.errors import NewerFormatError, RefusedError
from herbx_lots.history import History, signer_of
from herbx_protocol.lot_events import Opened, SignedEvent
from herbx_protocol.lots import LotRecord, Outcome
from herbx_protocol.message import Message, Name
from herbx_protocol.signatures import Holder, Signer, Trust, is_self_made
from herbx_protocol.trays import TrayRecord

UNSEALED = "herbx-seal:none"
"""Holds the seal's place, and stays there if nobody signs."""
_START = b"herbx-seal:"
_SEAL = re.compile(_START + rb"1:([A-Za-z0-9+/=]+):([A-Za-z0-9+/=]+):([0-9a-f]+)")
_ESTIMATES = {"share", "low", "high", "more_seeds"}
_NOT_REPLAYED = dict.fromkeys(("decision", "unaided", "with_voided"), _ESTIMATES)
"""Their last digits depend on the processor."""


class Verified(NamedTuple):
    lot_id: str
    reference: str
    outcome: Outcome
    closed: bool
    head: str
    """The hash of the last event that the report knew."""
    events: int
    station: Holder
    """Which signed the report or, if the cloud issued it, the lot's last event."""
    issued_by_cloud: bool
    carried: bool
    """The lot was begun in format 1, so its early part was not signed as it happened."""
    model_sha256: str
    unapproved: bool = False
    """Of that model, which judged the lot."""
    own_key: bool = False
    """The station had no cloud, so no fleet vouches for the key that signed."""


class _Summary(Message):
    reference: Name
    outcome: Outcome
    closed: bool
    model_sha256: str
    carried: bool
    head: SignedEvent
    unapproved: bool = False


def is_carried(history: History) -> bool:
    first = history.events[0].event.change
    return isinstance(first, Opened) and first.carried


def sealed(content: bytes, lot: LotRecord, history: History, signer: Signer) -> bytes:
    """`content` with the seal in place of its last `UNSEALED`."""
    summary = _Summary(
        reference=lot.reference,
        outcome=lot.decision.outcome,
        closed=not lot.is_open,
        carried=is_carried(history),
        head=history.events[-1],
        model_sha256=lot.model.sha256,
        unapproved=lot.model.unapproved,
    )
    # Compressed, since an event may name thousands of pieces and must fit a spreadsheet's cell.
    parts = signer.certificate.encode(), zlib.compress(summary.model_dump_json().encode())
    before, _, after = content.rpartition(UNSEALED.encode())
    before += _START + b"1:%s:%s:" % tuple(map(b64encode, parts))
    return before + signer.sign("report", before + after).encode() + after


def verify(content: bytes, trust: Trust) -> Verified:
    """Raises `RefusedError` unless the report is whole, and a trusted station signed its lot."""
    start = content.rfind(_START)
    if start < 0 or content.startswith(UNSEALED.encode(), start):
        raise RefusedError("report-unsigned")
    if not (seal := _SEAL.match(content, start)):
        raise _altered(content)
    signed = content[: seal.start(3)] + content[seal.end(3) :]
    try:
        own_key = is_self_made(certificate := b64decode(seal[1]).decode())
        issuer = trust.verify("report", signed, certificate, seal[3].decode())
        summary = _Summary.model_validate_json(zlib.decompress(b64decode(seal[2])))
        station, head = signer_of(summary.head, trust), summary.head.event
    except RefusedError as error:
        if error.code == "certificate-of-other-fleet":
            if own_key:
                raise RefusedError("report-of-lone-station") from error
            raise RefusedError("report-untrusted") from error
        if isinstance(error, NewerFormatError):
            raise
        raise _altered(content) from error
    except (ValueError, zlib.error) as error:
        raise _altered(content) from error
    if content.startswith(b"{") and not _follows_from_events(content, summary, trust):
        raise RefusedError("report-not-its-events")
    return Verified(
        head.lot,
        summary.reference,
        summary.outcome,
        summary.closed,
        summary.head.sha256,
        head.number,
        issuer or station,
        issuer is None,
        summary.carried,
        summary.model_sha256,
        summary.unapproved,
        own_key,
    )


def _altered(content: bytes) -> RefusedError:
    if content.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"<", b"{")):
        return RefusedError("report-altered")
    return RefusedError("report-sheet-altered")


def _follows_from_events(content: bytes, summary: _Summary, trust: Trust) -> bool:
    try:
        report = json.loads(content)
        history = History(map(SignedEvent.model_validate, report["events"]), trust)
        lot = LotRecord.model_validate(report["lot"])
        trays = list(map(TrayRecord.model_validate, report["trays"]))
    except (ValidationError, json.JSONDecodeError, KeyError):
        return False
    # Only the cloud may know of another history.
    replayed = history.record.model_copy(update={"forked": lot.forked or history.record.forked})
    stated, due = (
        each.model_dump(include=lot.model_fields_set, exclude=_NOT_REPLAYED)
        for each in (lot, replayed)
    )
    return (
        stated == due
        and (lot.head, lot.decision.outcome) == (summary.head.sha256, summary.outcome)
        and len(trays) == len(history.trays)
        and all(
            history.current(number, tray, None).specimens == tray.specimens
            for number, tray in enumerate(trays, 1)
        )
    )
