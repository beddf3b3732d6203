"""What each kind of event does to a lot, and when it is refused. No I/O.

A Fail stands: only an act of two people, with a reason, can take away the evidence behind it.
"""

import copy
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import datetime
from typing import Any

from herbx_base.errors import RefusedError
from herbx_base.phrases import Phrase, phrase, some_of
from herbx_lots.measurement import joint_check, standing_of
from herbx_lots.rule import Terms
from herbx_lots.sample import Sample, sacks_to_sample
from herbx_lots.tally import TrayState, suspects_of
from herbx_lots.wording import limit_text
from herbx_protocol import lot_events as events
from herbx_protocol.lots import (
    ACCEPTED,
    OTHER,
    Act,
    Amendment,
    DatedAct,
    Decision,
    Failure,
    LotTray,
    Reversal,
    StationCheck,
    Weights,
    folded,
)
from herbx_protocol.verdicts import Prediction

_AMENDING = (events.TrayVoided, events.SackCorrected, events.Found, events.Weighed)
_NOTES = (events.Retested, events.ClockKnown, events.Diverged)
_UNKNOWN = {"share": None, "low": 0.0, "high": 1.0, "more_seeds": 0}


class NotFoundError(RefusedError):
    """There is no such lot, tray or piece."""


class SecondPersonError(RefusedError):
    """The act is allowed once a second person gives their PIN."""


class LotState:
    """A refused change may leave it half changed, so try one on a `copy`."""

    def __init__(self, opened: events.Opened, at: datetime) -> None:
        self.opened, self.judge = opened, opened.judge
        self.trays: list[TrayState] = []
        self.amendments: list[Amendment] = []
        self.carrying = opened.carried
        self.fields: dict[str, Any] = {"opened_at": at, "reversals": (), "earlier_models": ()}
        """Those of the `LotRecord` that events set directly."""
        specification = opened.specification
        self._forbidden = frozenset(map(folded, specification.forbidden if specification else ()))
        self._checks: dict[tuple[str | None, bool], StationCheck] = {}
        self._sources = Counter[str | None]()
        self._rescored = defaultdict[int, tuple[Prediction, ...]](tuple)
        self._kept: events.Carried | None = None
        self._failure: Failure | None = None
        self._failed_elsewhere = False
        self._sample = Sample(self._terms())
        if specification and opened.details.limit > specification.limit:
            raise RefusedError("limit-looser", limit=limit_text(specification.limit))
        if opened.retest_of and opened.retest_of.outcome != "void":
            _need_two(opened.act, phrase("act-retest"))

    def copy(self) -> "LotState":
        twin = copy.copy(self)
        for name in ("trays", "amendments", "fields", "_checks", "_sources", "_rescored"):
            setattr(twin, name, copy.copy(getattr(self, name)))
        twin._sample = self._sample.copy()
        return twin

    def tray(self, number: int) -> TrayState:
        if not 1 <= number <= len(self.trays):
            raise NotFoundError("lot-lacks-tray", tray=number)
        return self.trays[number - 1]

    def apply(self, change: events.Change, at: datetime) -> None:
        if "voided" in self.fields and not isinstance(change, _NOTES):
            raise RefusedError("lot-void", lot=self._reference)
        if isinstance(change, _AMENDING):
            self._amend(change, at)
            return
        match change:
            case events.TrayAdded():
                self._add(change, at)
            case events.Checked(check=check):
                self._require_open()
                self._checks[check.source, check.from_test_lots] = check
                self._count_from(len(self.trays) + 1)
            case events.Rescored():
                self._require_open()
                self._rescored[self.tray(change.tray).number] += change.specimens
            case events.JudgedAgain():
                self._judge_again(change)
            case events.Closed():
                self._require_open()
                self.fields |= {"closed_at": at, "closed_by": change.by}
                self.fields["abandoned"] = change.abandoned
                self._kept = None
                self._keep_failure()
            case events.LotVoided():
                self._void(change, at)
            case events.Released():
                self._release(change, at)
            case events.Retested():
                self.fields["retested_by"] = change.retest
                self.fields.pop("released", None)
            case events.Diverged():
                self._diverge(change)
            case events.Carried() if self.carrying:
                self.carrying, self._kept = False, change
                if change.decision.outcome == "fail":
                    self._failure = self._evidence() or Failure(cause="share", lapsed=True)
            case events.ClockKnown():
                pass
            case _:
                raise RefusedError("lot-event-out-of-place", kind=change.kind)

    def decision(self) -> Decision:
        decision = self._kept.decision if self._kept else self._decide(self._sample, self._failure)
        if "voided" in self.fields:
            return decision.model_copy(update=_UNKNOWN | {"outcome": "void", "failure": None})
        if decision.outcome != "fail" and self._failed_elsewhere:
            failure = Failure(cause="other-history")
            return decision.model_copy(update=_UNKNOWN | {"outcome": "fail", "failure": failure})
        if decision.outcome != "fail" and self.fields.get("forked"):
            return decision.model_copy(update=_UNKNOWN | {"outcome": "inconclusive"})
        return decision

    def summary(self) -> dict[str, Any]:
        """The fields of the `LotRecord`, but for those that are the chain's."""
        opened, decision, terms = self.opened, self.decision(), self._sample.terms
        counted = [tray for tray in self.trays if not tray.listed.voided]
        unaided, with_voided = self._kept.unaided if self._kept else decision, None
        if not self._kept and (self.amendments or self._failure):
            unaided = self._decide(Sample(terms, (tray.unaided for tray in counted)))
        if len(counted) < len(self.trays):
            every = Sample(terms, (tray.counted for tray in self.trays))
            with_voided = self._decide(every, self._failure)
        recognised = Counter[str]()
        for tray in counted:
            recognised.update(tray.recognised)
        sources = +self._sources
        checks = [each for each in self._checks.values() if not sources or each.source in sources]
        measured = {each.source for each in checks if each.done}
        return {
            **dict(opened.details),
            **dict(self.judge),
            **self.fields,
            "specification": opened.specification,
            "retest_of": opened.retest_of,
            "retest_act": opened.act,
            "checks": tuple(checks),
            "check": joint_check(checks, sources),
            "unmeasured_sources": tuple(each for each in sources if each and each not in measured),
            "sacks_to_sample": sacks_to_sample(opened.details.sacks),
            "trays": tuple(tray.listed for tray in self.trays),
            "amendments": tuple(self.amendments),
            "recognised": dict(sorted(recognised.items(), key=lambda each: (-each[1], each[0]))),
            "not_pieces": sum(tray.added.pieces for tray in counted) - decision.tally.seeds,
            "decision": decision,
            "unaided": unaided,
            "with_voided": with_voided,
        }

    @property
    def _reference(self) -> str:
        return self.opened.details.reference

    def _require_open(self) -> None:
        if "closed_at" in self.fields:
            raise RefusedError("lot-closed", lot=self._reference)

    def _require_sack(self, sack: int) -> None:
        if sack > self.opened.details.sacks:
            raise RefusedError("lot-sack-needed", sacks=self.opened.details.sacks)

    def _counted_tray(self, number: int) -> TrayState:
        if (tray := self.tray(number)).listed.voided:
            raise RefusedError("lot-tray-void", tray=number)
        return tray

    def _add(self, added: events.TrayAdded, at: datetime) -> None:
        self._require_open()
        self._require_sack(added.sack)
        suspects = {piece: (why, label) for piece, why, label in added.suspects}
        retakes_counted = added.replaces and not self.tray(added.replaces).listed.voided
        if max(suspects, default=0) > added.pieces or retakes_counted:
            raise RefusedError("lot-event-out-of-place", kind=added.kind)
        fields = added.model_dump(include={"id", "sack", "pieces", "source", "replaces"})
        number, listed = len(self.trays) + 1, LotTray(**fields, at=at)
        self.trays.append(TrayState(number, added, listed, suspects, self._forbidden))
        self._sources[added.source] += 1
        self._count_from(number)

    def _amend(
        self,
        act: events.TrayVoided | events.SackCorrected | events.Found | events.Weighed,
        at: datetime,
    ) -> None:
        closed = "closed_at" in self.fields and not self.carrying
        before, failure = self.decision().outcome if closed else None, self._failure
        first = len(self.trays) + 1
        if not isinstance(act, events.Weighed) or closed or "weights" in self.fields:
            _need_reason(act)
        match act:
            case events.TrayVoided(tray=first):
                self._void_tray(act, at)
            case events.SackCorrected(tray=first):
                self._require_sack(act.sack)
                self._relist(self._counted_tray(first), sack=act.sack)
            case events.Found():
                first = self._find(act, at)
            case events.Weighed():
                self._weigh(act.weights)
        self._count_from(first)
        if failure and not self._evidence() and (act.second or not failure.lapsed):
            self._undo(failure, act, at)
            self._count_from(len(self.trays) + 1)
        if closed and (after := self.decision().outcome) != before:
            self.fields.pop("released", None)
            if after in ACCEPTED:
                _need_two(act, phrase("act-amend-to-pass"))

    def _void_tray(self, act: events.TrayVoided, at: datetime) -> None:
        if (tray := self._counted_tray(act.tray)).holds_suspects:
            _need_two(act, phrase("act-void-suspects", tray=act.tray))
        self._relist(tray, voided=_dated(act, at))
        self._sources[tray.added.source] -= 1

    def _relist(self, tray: TrayState, **changes: object) -> None:
        self.trays[tray.number - 1] = replace(tray, listed=tray.listed.model_copy(update=changes))

    def _find(self, act: events.Found, at: datetime) -> int:
        """Returns the first tray that it changed."""
        changed: dict[int, dict[int, Amendment]] = {}
        for ref in dict.fromkeys(act.seeds):
            if ref.tray > len(self.trays) or ref.seed > self.tray(ref.tray).added.pieces:
                raise NotFoundError("lot-lacks-seed", seed=ref)
            tray = self._counted_tray(ref.tray)
            if ref.tray not in changed:
                changed[ref.tray] = dict(tray.findings)
            amendment = Amendment(
                tray=tray.added.id,
                specimen=ref.seed - 1,
                original=tray.verdict(ref.seed),
                finding=act.finding,
                species=self._species(act, tray, ref.seed),
                inspector=act.by,
                second=act.second,
                reason=act.reason or "",
                at=at,
            )
            self.amendments.append(amendment)
            changed[ref.tray][ref.seed] = amendment
        for number, findings in changed.items():
            standing = {piece: each for piece, each in findings.items() if each.finding}
            self.trays[number - 1] = replace(self.tray(number), findings=standing)
        return min(changed)

    def _species(self, act: events.Found, tray: TrayState, piece: int) -> str | None:
        """A misspelt or missing class must not let a forbidden piece count as a common fake."""
        if act.finding != "counterfeit":
            return None
        specification, judge = self.opened.specification, self.judge
        known = (*(specification.forbidden if specification else ()), *judge.look_alikes)
        spelt = {folded(name): name for name in (OTHER, *known, *judge.rivals)}
        if act.species is None and tray.verdict(piece) == "counterfeit":
            return tray.suspects[piece][1]
        if act.species is None and not self._forbidden:
            return None
        if name := spelt.get(folded(act.species or "")):
            return name
        choices = some_of(spelt.values(), 12)
        raise RefusedError("finding-class-needed", seed=f"{tray.number}.{piece}", choices=choices)

    def _weigh(self, weights: Weights) -> None:
        if weights.picked_g > weights.sample_g:
            raise RefusedError("weights-picked-over-sample")
        specification, earlier = self.opened.specification, self.fields.get("weights")
        fixed = specification.mass_limit if specification else None
        if fixed and (weights.limit or 0) > fixed:
            raise RefusedError("limit-looser", limit=limit_text(fixed))
        limit = weights.limit or (earlier and earlier.limit) or fixed
        if not limit and weights.share > self.opened.details.limit:  # Or it would stand by a Pass.
            raise RefusedError("mass-limit-needed", share=weights.share)
        self.fields["weights"] = weights.model_copy(update={"limit": limit})

    def _judge_again(self, change: events.JudgedAgain) -> None:
        self._require_open()
        for tray in list(self.trays):
            if len(rescored := self._rescored.pop(tray.number, ())) != tray.added.pieces:
                raise RefusedError("lot-event-out-of-place", kind=change.kind)
            self.trays[tray.number - 1] = replace(
                tray, suspects=suspects_of(rescored), rescored=rescored
            )
        self.fields["earlier_models"] += (self.judge.model,)
        self.judge = change.judge
        self._checks = {(each.source, each.from_test_lots): each for each in change.checks}
        self._sample = Sample(self._terms())
        self._count_from(1)
        if self._failure and not self._evidence():
            self._failure = self._failure.model_copy(update={"lapsed": True})

    def _void(self, act: events.LotVoided, at: datetime) -> None:
        _need_reason(act)
        if self._failed_elsewhere:
            raise RefusedError("lot-failed-elsewhere", lot=self._reference)
        if self._failure:
            self._undo(self._failure, act, at)
        elif self.fields.keys() & {"closed_at", "forked"} or any(
            tray.holds_suspects for tray in self.trays
        ):
            _need_two(act, phrase("act-void-lot"))
        self.fields.pop("released", None)
        self.fields["voided"] = _dated(act, at)

    def _diverge(self, news: events.Diverged) -> None:
        """Whoever voided this history never saw the other's Fail, so their act only closed it."""
        self.fields["forked"] = True
        self.fields.pop("released", None)
        self._failed_elsewhere |= news.failed
        if news.failed and (voided := self.fields.pop("voided", None)):
            self.fields = {"closed_at": voided.at, "closed_by": voided.by} | self.fields

    def _release(self, act: events.Released, at: datetime) -> None:
        fields = self.fields
        if "released" in fields:
            raise RefusedError("lot-already-released", lot=self._reference)
        accepted = self.decision().outcome in ACCEPTED
        if "closed_at" not in fields or "retested_by" in fields or not accepted:
            raise RefusedError("lot-not-releasable", lot=self._reference)
        if folded(act.by) == folded(fields["closed_by"]):
            raise RefusedError("lot-released-by-closer")
        if self.decision().outcome == "no-finding":
            _need_reason(act)
        fields["released"] = _dated(act, at)

    def _undo(self, failure: Failure, act: Act, at: datetime) -> None:
        _need_two(act, phrase("act-undo-fail"))
        self.fields["reversals"] += (Reversal(**dict(_dated(act, at)), failure=failure),)
        self._failure = None

    def _terms(self) -> Terms:
        details, check = self.opened.details, joint_check(self._checks.values(), +self._sources)
        rates = check.counts if check else self.judge.bundle_rates
        return Terms(details.limit, rates, details.sacks, standing_of(self.judge, check))

    def _count_from(self, number: int) -> None:
        """A failed lot keeps the terms that it failed by, so no new check or camera undoes it."""
        self._kept = None
        if not self._failure and (terms := self._terms()) != self._sample.terms:
            self._sample, number = Sample(terms), 1
        self._sample.rewind(number)
        for tray in self.trays[number - 1 :]:
            if not tray.listed.voided:
                self._sample.add(tray.counted)
        self._keep_failure()

    def _keep_failure(self) -> None:
        if not self.carrying:
            self._failure = self._evidence() or self._failure

    def _evidence(self) -> Failure | None:
        over = (weights := self.fields.get("weights")) and weights.over
        return self._sample.failure or (Failure(cause="mass") if over else None)

    def _decide(self, sample: Sample, failure: Failure | None = None) -> Decision:
        decision = sample.decide("closed_at" in self.fields, failure)
        if self.fields.get("abandoned") and decision.outcome != "fail":
            return decision.model_copy(update=_UNKNOWN | {"outcome": "inconclusive"})
        return decision


def _dated(act: Act, at: datetime) -> DatedAct:
    return DatedAct(by=act.by, second=act.second, reason=act.reason, at=at)


def _need_reason(act: Act) -> None:
    if act.reason is None:
        raise RefusedError("reason-needed")


def _need_two(act: Act | None, to: Phrase) -> None:
    if act is None or act.second is None:
        raise SecondPersonError("second-person-needed", to=to)
    if folded(act.second) == folded(act.by):
        raise SecondPersonError("second-person-same", name=act.by)
    _need_reason(act)
