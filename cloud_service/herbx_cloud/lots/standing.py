"""Whether a genuine report still says what the cloud holds of its lot."""

from collections.abc import Iterable, Set
from typing import NamedTuple

from herbx_base.errors import RefusedError
from herbx_base.phrases import Phrase, phrase
from herbx_cloud.fleet.devices import list_devices
from herbx_cloud.lots.forks import Histories
from herbx_cloud.lots.reading import checked_lot
from herbx_cloud.lots.repeats import Repeat
from herbx_lots.report.seal import Verified
from herbx_lots.wording import headline
from herbx_protocol.lot_events import ClockKnown, Released
from herbx_protocol.lots import LotRecord, Outcome, folded
from herbx_protocol.signatures import Trust
from herbx_registry.signing.recalls import recalled_bundles
from herbx_store.objects import NotArrivedError
from herbx_store.restores import on_hold
from herbx_store.store import Store

ACCEPTED = ("pass", "no-finding")


class Standing(NamedTuple):
    said: Phrase
    holds: bool
    instead: Outcome | None = None
    """Unless the report holds, the result that can be relied on for these goods."""


def standing_of(store: Store, verified: Verified, trust: Trust) -> Standing:
    """Raises `TamperedError` if the cloud's own rows of the lot were changed, and `RefusedError`
    if a revoked station sealed the report: whoever has its key could have."""
    signers = list_devices(store, revoked_too=True, only=verified.station.device_id)
    if not verified.issued_by_cloud and any(each.revoked_at for each in signers):
        raise RefusedError("report-station-revoked")
    with store.read() as connection:
        recalled, held = recalled_bundles(connection), on_hold(connection)
    standing = _of_lot(store, verified, trust, recalled)
    if held and (standing.instead or verified.outcome) in ACCEPTED:
        return _in_doubt(phrase("standing-on-hold"))  # The backup may lack a recall or a Fail.
    return standing


def _of_lot(store: Store, verified: Verified, trust: Trust, recalled: Set[str]) -> Standing:
    """A Fail stands, whatever becomes of its model."""
    try:
        stored, found = checked_lot(store, verified.lot_id, trust)
    except NotArrivedError:
        standing = Standing(phrase("standing-not-arrived"), True)
    else:
        standing = _in_history(verified, found)
        if retested := _after_retests(store, found.record, trust, recalled):
            return retested
        if verified.outcome != "fail" and (site := _failed_at(found.record, stored.repeats)):
            return Standing(phrase("standing-failed-unlinked", site=site), False, "fail")
        if not standing.holds:
            standing = standing._replace(instead=found.record.decision.outcome)
    if verified.model_sha256 in recalled and (standing.instead or verified.outcome) != "fail":
        return _in_doubt(phrase("standing-model-recalled"))
    return standing


def _in_doubt(said: Phrase) -> Standing:
    return Standing(said, False, "inconclusive")


def _failed_at(lot: LotRecord, repeats: Iterable[Repeat]) -> str | None:
    """A station that never knew of the goods' Fail lets one person test them again."""
    if lot.retest_act and lot.retest_act.second:
        return None
    failed = (each for each in repeats if (each.of, each.outcome) == ("number", "fail"))
    return next((e.site for e in failed if folded(e.supplier) == folded(lot.supplier)), None)


def _after_retests(
    store: Store, lot: LotRecord, trust: Trust, recalled: Set[str]
) -> Standing | None:
    """By the latest retest that is not void."""
    latest, seen = None, {lot.id}
    while lot.retested_by and lot.retested_by.id not in seen:
        seen.add(lot.retested_by.id)
        try:
            lot = checked_lot(store, lot.retested_by.id, trust).stored.record
        except NotArrivedError:
            return _retested("more")
        latest = latest if lot.voided else lot
    if latest and latest.model.sha256 in recalled and latest.decision.outcome != "fail":
        return _in_doubt(phrase("standing-retest-recalled"))
    return _retested(latest.decision.outcome) if latest else None


def _retested(outcome: Outcome) -> Standing:
    return Standing(phrase("standing-retested", result=headline(outcome)), False, outcome)


def _in_history(verified: Verified, found: Histories) -> Standing:
    holder, *others = found.branches
    hashes, outcome = holder.hashes, holder.record.decision.outcome
    result = headline(outcome)
    if holder.history and verified.head in hashes:
        later = [each.event.change for each in holder.history.events[verified.events :]]
        if not all(isinstance(change, Released | ClockKnown) for change in later):
            return Standing(phrase("standing-superseded", count=len(later), result=result), False)
        if outcome != verified.outcome:
            raise RefusedError("report-not-its-events")
        if found.waiting:
            return Standing(phrase("standing-events-waiting"), False)
        if others:
            return Standing(phrase("standing-holds-forked"), True)
        return Standing(phrase("standing-unchanged") if later else phrase("standing-latest"), True)
    if len(hashes) >= verified.events or any(verified.head in each.hashes for each in others):
        return Standing(phrase("standing-other-history", result=result), False)
    # The report may go on from what the cloud holds, or be of a history that it has not heard.
    if outcome != verified.outcome and (holder.failed or not holder.record.is_open):
        return Standing(phrase("standing-unconfirmed", result=result), False)
    return Standing(phrase("standing-ahead"), True)
