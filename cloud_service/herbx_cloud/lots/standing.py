"""Whether a genuine report still says what the cloud holds of its lot."""

from collections.abc import Iterable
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
from herbx_store.store import Store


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
    standing = _of_lot(store, verified, trust)
    with store.read() as connection:
        recalled = verified.model_sha256 in recalled_bundles(connection)
    if recalled and standing.instead != "fail":
        return Standing(phrase("standing-model-recalled"), False, "inconclusive")
    return standing


def _of_lot(store: Store, verified: Verified, trust: Trust) -> Standing:
    try:
        stored, found = checked_lot(store, verified.lot_id, trust)
    except NotArrivedError:
        return Standing(phrase("standing-not-arrived"), True)
    standing = _in_history(verified, found)
    if retest := _retest_outcome(store, found.record, trust):
        return Standing(phrase("standing-retested", result=headline(retest)), False, retest)
    if verified.outcome != "fail" and (site := _failed_at(found.record, stored.repeats)):
        return Standing(phrase("standing-failed-unlinked", site=site), False, "fail")
    return standing if standing.holds else standing._replace(instead=found.record.decision.outcome)


def _failed_at(lot: LotRecord, repeats: Iterable[Repeat]) -> str | None:
    """A station that never knew of the goods' Fail lets one person test them again."""
    if lot.retest_act and lot.retest_act.second:
        return None
    failed = (each for each in repeats if (each.of, each.outcome) == ("number", "fail"))
    return next((e.site for e in failed if folded(e.supplier) == folded(lot.supplier)), None)


def _retest_outcome(store: Store, lot: LotRecord, trust: Trust) -> Outcome | None:
    """Of the latest retest that is not void."""
    outcome, seen = None, {lot.id}
    while lot.retested_by and lot.retested_by.id not in seen:
        seen.add(lot.retested_by.id)
        try:
            lot = checked_lot(store, lot.retested_by.id, trust).stored.record
        except NotArrivedError:
            return "more"
        outcome = outcome if lot.voided else lot.decision.outcome
    return outcome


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
