"""Whether a genuine report still says what the cloud holds of its lot."""

from typing import NamedTuple

from herbx_base.errors import RefusedError
from herbx_base.phrases import Phrase, phrase
from herbx_cloud.fleet.devices import list_devices, reported_recalls
from herbx_cloud.lots.forks import Histories
from herbx_cloud.lots.reading import checked_lot
from herbx_cloud.lots.repeats import failed_at
from herbx_lots.report.seal import Verified
from herbx_lots.wording import headline
from herbx_protocol.lot_events import ClockKnown, Released
from herbx_protocol.lots import LotLink, LotRecord, Outcome
from herbx_protocol.signatures import Trust
from herbx_registry.signing.recalls import recalled_bundles
from herbx_store.objects import NotArrivedError
from herbx_store.restores import gaps, on_hold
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
        was_restored = bool(gaps(connection))
    if was_restored:  # A station that was off during the hold may know of another.
        recalled |= reported_recalls(store)
    standing = _of_lot(store, verified, trust)
    outcome = standing.instead or verified.outcome
    if outcome == "fail" or not (standing.holds or outcome in ACCEPTED):
        return standing  # A Fail stands, whatever becomes of its model.
    if verified.model_sha256 in recalled:
        return _in_doubt(phrase("standing-model-recalled"))
    return _in_doubt(phrase("standing-on-hold")) if held and outcome in ACCEPTED else standing


def _of_lot(store: Store, verified: Verified, trust: Trust) -> Standing:
    try:
        found = checked_lot(store, verified.lot_id, trust).found
    except NotArrivedError:
        return Standing(phrase("standing-not-arrived"), True)
    lot, standing = found.record, _in_history(verified, found)
    if retest := latest_retest(store, lot, trust):
        # Even its Pass clears nothing here: it may be of another supplier's goods, or itself stale.
        return _in_doubt(phrase("standing-retested", id=retest.id[:8]))
    if verified.outcome != "fail":
        with store.read() as connection:
            if site := failed_at(connection, lot):
                return Standing(phrase("standing-failed-unlinked", site=site), False, "fail")
    return standing if standing.holds else standing._replace(instead=lot.decision.outcome)


def _in_doubt(said: Phrase) -> Standing:
    return Standing(said, False, "inconclusive")


def latest_retest(store: Store, lot: LotRecord, trust: Trust) -> LotLink | None:
    """One that is void does not count, and one that has not arrived has no outcome."""
    latest, seen = None, {lot.id}
    while (link := lot.retested_by) and link.id not in seen:
        seen.add(link.id)
        try:
            lot = checked_lot(store, link.id, trust).stored.record
        except NotArrivedError:
            return link
        if not lot.voided:
            latest = link.model_copy(update={"outcome": lot.decision.outcome})
    return latest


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
