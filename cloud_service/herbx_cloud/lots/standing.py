"""Whether a genuine report still says what the cloud holds of its lot."""

from typing import NamedTuple

from herbx_base.errors import RefusedError
from herbx_base.phrases import Phrase, phrase
from herbx_cloud.fleet.devices import list_devices, reported_recalls
from herbx_cloud.lots.forks import Histories
from herbx_cloud.lots.other_tests import OtherTests
from herbx_cloud.lots.reading import checked_lot
from herbx_lots.report.seal import Verified
from herbx_lots.wording import headline
from herbx_protocol.lot_events import ClockKnown, Released
from herbx_protocol.lots import ACCEPTED, Outcome
from herbx_protocol.signatures import Trust
from herbx_registry.signing.recalls import recalled_bundles
from herbx_store.objects import NotArrivedError
from herbx_store.restores import gaps, on_hold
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
    outcome = standing.instead or verified.outcome
    if outcome == "fail" or not (standing.holds or outcome in ACCEPTED):
        return standing  # A Fail stands, whatever becomes of its model.
    if is_recalled(store, verified.model_sha256):
        return _in_doubt(phrase("standing-model-recalled"))
    with store.read() as connection:
        is_in_doubt = outcome in ACCEPTED and on_hold(connection)
    return _in_doubt(phrase("standing-on-hold")) if is_in_doubt else standing


def is_recalled(store: Store, sha256: str) -> bool:
    """After a restore, a station that was off during the hold may be alone in knowing it."""
    with store.read() as connection:
        recalled, was_restored = recalled_bundles(connection), bool(gaps(connection))
    return sha256 in recalled or (was_restored and sha256 in reported_recalls(store))


def _of_lot(store: Store, verified: Verified, trust: Trust) -> Standing:
    others, is_accepted = OtherTests(store, verified.reference, trust), verified.outcome in ACCEPTED
    try:
        found = checked_lot(store, verified.lot_id, trust).found
    except NotArrivedError:
        if is_accepted and others.any_failed():
            return _in_doubt(phrase("standing-not-arrived-beside-fail"))
        return Standing(phrase("standing-not-arrived"), True)
    standing = _in_history(verified, found)
    if is_accepted and (retest := others.replacing(found.record)):
        return _in_doubt(phrase("standing-retested", id=retest.id[:8]))
    if is_accepted and (fail := others.unanswered_fail(found.record)):
        return _in_doubt(phrase("standing-failed-unlinked", site=fail.site, limit=fail.limit))
    return standing if standing.holds else standing._replace(instead=found.record.decision.outcome)


def _in_doubt(said: Phrase) -> Standing:
    return Standing(said, False, "inconclusive")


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
