"""Whether a candidate may be approved: a pure function of figures measured elsewhere.

Each figure must be within an absolute limit and, where a version is serving, no worse than that
version's on the same test specimens by more than a margin. A library has such figures for each
claim and rival, and a gate shows the worst of them.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal

from pydantic import Field

from herbx_base.phrases import Phrase, phrase, said, some_of, verbatim
from herbx_protocol.message import Message
from herbx_protocol.verdicts import MIN_RATED, ErrorCounts, Rate
from herbx_registry.versions.claims import pieces_lacking
from herbx_registry.versions.figures import IMPORTED, ClaimFigures, Figures, GateSettings
from herbx_registry.versions.shares import Share, Shares, Where, over_limit, shares_of, worse

_UNRATED = "too few to rate"
"""Stored and printed as a gate's figure, so it never changes."""
_TITLES = {
    "test data": phrase("gate-test-data"),
    "missed counterfeits": phrase("gate-missed"),
    "false alarms": phrase("gate-false-alarms"),
    "worst site": phrase("gate-worst-site"),
    "worst size group": phrase("gate-worst-size-group"),
    "referred": phrase("gate-referred"),
    "latency": phrase("gate-latency"),
    "flips under shifts": phrase("gate-flips"),
    "audit": phrase("gate-audit"),
}
_GROUPS = {
    "worst site": {IMPORTED: phrase("gate-group-imported")},
    "worst size group": {
        "small": phrase("gate-group-small"),
        "medium": phrase("gate-group-medium"),
        "large": phrase("gate-group-large"),
    },
}
_FLIPS_MARGIN = 0.03
_MOST_DETAILS = 10
Part = Literal["candidate", "serving", "fault"]


class Gate(Message):
    name: str
    candidate: str
    serving: str | None = None
    fault: str | None = None
    """Why this gate blocks approval. None if it does not."""
    phrases: dict[Part, Phrase] = Field(default_factory=dict)
    """The three texts above as codes. What the first release stored has none."""
    details: tuple[Phrase, ...] = ()
    """The gate's other faults, and what blocks nothing but should be known."""

    @property
    def title(self) -> Phrase:
        return said(_TITLES.get(self.name), self.name)

    @property
    def rated(self) -> bool:
        return self.candidate != _UNRATED

    def said(self, part: Part) -> Phrase:
        return said(self.phrases.get(part), getattr(self, part) or "")


def check_gates(
    candidate: Figures | None, serving: Figures | None, limits: GateSettings
) -> list[Gate]:
    """`candidate` is None when a bundle of format 1 had nothing to be tested on, which blocks."""
    if candidate is None:
        return [_gate("test data", phrase("gate-nothing"), None, [phrase("gate-no-test-data")])]

    def errors(name: str, limit: float, margin: float) -> Gate:
        if candidate.library:
            return _of_claims(name, candidate, serving, limit, margin, limits.min_specimens)
        new, old = _pooled(name, candidate), _pooled(name, serving) if serving else None
        return _of_one_figure(name, new, old, limit, lambda old: old + margin)

    return [
        (_claims_supported if candidate.library else _enough_data)(candidate, limits),
        errors("missed counterfeits", limits.max_missed, 0.005),
        errors("false alarms", limits.max_false_alarms, 0.02),
        errors("worst site", limits.max_group_error, 0.05),
        errors("worst size group", limits.max_group_error, 0.05),
        errors("referred", limits.max_referred, 0.05),
        _of_one_figure(
            "latency",
            candidate.ms_per_specimen,
            serving.ms_per_specimen if serving else None,
            limits.max_ms_per_specimen,
            lambda old: old * 1.5 + 1,
            lambda ms: phrase("gate-time", ms=ms),
        ),
        _flips(candidate, serving),
        _audit(candidate, serving),
    ]


def _gate(
    name: str,
    candidate: Phrase,
    serving: Phrase | None = None,
    faults: Sequence[Phrase] = (),
    notes: Sequence[Phrase] = (),
) -> Gate:
    """The worst fault comes first."""
    fault = faults[0] if faults else None
    if len(faults) > 1:
        fault = phrase("gate-more-faults", first=fault, count=len(faults) - 1)
    parts: dict[Part, Phrase | None] = {"candidate": candidate, "serving": serving, "fault": fault}
    phrases = {part: each for part, each in parts.items() if each}
    details = (*faults[1:][:_MOST_DETAILS], *notes)
    texts = {part: str(each) for part, each in phrases.items()}
    return Gate(name=name, phrases=phrases, details=details, **texts)


def _unrated(name: str, notes: Sequence[Phrase] = ()) -> Gate:
    phrases: dict[Part, Phrase] = {"candidate": phrase("gate-unrated")}
    return Gate(name=name, candidate=_UNRATED, phrases=phrases, details=tuple(notes))


def _percent(share: float) -> Phrase:
    return phrase("gate-share", share=share)


def _of_one_figure(
    name: str,
    new: float | None,
    old: float | None,
    limit: float,
    allowed: Callable[[float], float],
    show: Callable[[float], Phrase] = _percent,
) -> Gate:
    if new is None:
        return _unrated(name)
    faults = []
    if new > limit:
        faults = [phrase("gate-over-limit", figure=show(new), limit=show(limit))]
    elif old is not None and new > allowed(old):
        faults = [phrase("gate-worse", figure=show(new), serving=show(old))]
    return _gate(name, show(new), None if old is None else show(old), faults)


def _of_claims(
    name: str, candidate: Figures, serving: Figures | None, limit: float, margin: float, enough: int
) -> Gate:
    if not (new := _by_claim(name, candidate, candidate.claims)):
        return _unrated(name)
    shared = candidate.claims.keys() & (serving.claims if serving else ())
    ours = new if shared == candidate.claims.keys() else _by_claim(name, candidate, shared)
    old = _by_claim(name, serving, shared) if serving else {}

    def worst_first(shares: Shares, places: Collection[Where]) -> list[Where]:
        """A rival's own figure says more than a sum, which is named only if no part is at fault."""
        finest = max((where.kind for where in places if where.rate == "missed"), default=None)
        named = [w for w in places if w.kind == finest or (w.rate != "missed" and w.claim)]
        return sorted(named or places, key=lambda w: (-shares[w].rate, -shares[w].total, w))

    def figure(shares: Shares, where: Where) -> Phrase:
        return where.naming(shares[where], _GROUPS.get(name, {}))

    over = worst_first(new, over_limit(new, limit, enough))
    fallen = worst_first(ours, worse(ours, old, margin, enough))
    faults = [
        phrase("gate-claim-over-limit", figure=figure(new, where), limit=_percent(limit))
        for where in over
    ] + [
        phrase("gate-claim-worse", figure=figure(ours, where), serving=old[where].phrase)
        for where in fallen
        if where not in over
    ]
    worst = (over or fallen or worst_first(new, new))[0]
    shown, notes = ours if fallen and not over else new, []
    if not faults and shown[worst].rate > limit:
        notes.append(phrase("gate-may-be-chance", limit=_percent(limit)))
    before = old[worst].phrase if worst in old and ours.get(worst) == shown[worst] else None
    return _gate(name, figure(shown, worst), before, faults, notes)


def _by_claim(name: str, figures: Figures, claims: Collection[str]) -> Shares:
    chosen = {claim: each for claim, each in figures.claims.items() if claim in claims}
    whole = {claim: each.counts for claim, each in chosen.items()}
    rates: dict[str, Rate] = {
        "missed counterfeits": "missed",
        "false alarms": "false_alarms",
        "referred": "referred",
    }
    if name in rates:
        return shares_of(rates[name], whole, whole)
    by_group: dict[str, dict[str, ErrorCounts]] = {}
    for claim, each in chosen.items():
        for group, counts in _groups(name, each).items():
            by_group.setdefault(group, {})[claim] = counts
    return {
        where: share
        for group, members in by_group.items()
        for rate in ("missed", "false_alarms")
        for where, share in shares_of(rate, members, whole, group).items()
        if share.total >= MIN_RATED
    }


def _groups(name: str, figures: Figures | ClaimFigures) -> Mapping[str, ErrorCounts]:
    return figures.by_site if name == "worst site" else figures.by_size


def _pooled(name: str, figures: Figures) -> float | None:
    """The one figure that a bundle of format 1 has for a gate, with its rivals taken together."""
    counts = figures.counts.model_copy(update={"by_rival": {}})
    match name:
        case "missed counterfeits":
            return counts.rate("missed")
        case "false alarms":
            return counts.rate("false_alarms")
        case "referred":
            return counts.rate("referred")
    shares = (
        share
        for group in _groups(name, figures).values()
        for share in (
            Share(group.of_authentic.counterfeit, group.of_authentic.total),
            Share(group.of_counterfeit.authentic, group.of_counterfeit.total),
        )
    )
    return max((each.rate for each in shares if each.total >= MIN_RATED), default=None)


def _enough_data(figures: Figures, limits: GateSettings) -> Gate:
    authentic, counterfeit = figures.counts.of_authentic.total, figures.counts.of_counterfeit.total
    seen = phrase(
        "gate-tested-same-lot" if figures.same_lot else "gate-tested",
        authentic=authentic,
        counterfeit=counterfeit,
        lots=figures.lots,
    )
    enough = min(authentic, counterfeit) >= limits.min_specimens and figures.lots >= limits.min_lots
    fault = phrase("gate-too-few", seen=seen, specimens=limits.min_specimens, lots=limits.min_lots)
    return _gate("test data", seen, None, [] if enough else [fault])


def _claims_supported(figures: Figures, limits: GateSettings) -> Gate:
    """A screening claim promises no error rate, so it needs no test piece.

    A rival's few pieces give it no rate, but can still show that it passes far too often.
    """
    measured = {name: each for name, each in figures.claims.items() if not each.screening}
    faults = []
    for name, claim in measured.items():
        lacks = pieces_lacking(claim.counts, limits)
        if claim.lots < limits.min_lots:
            lacks.append(phrase("claim-lacks-lots", needed=limits.min_lots))
        if lacks:
            faults.append(phrase("gate-claim-unsupported", claim=name, lacks=lacks))
    few = {
        Where("missed", "", name, rival): Share(its.authentic, its.total)
        for name, each in figures.claims.items()
        for rival, its in each.counts.by_rival.items()
        if its.total < MIN_RATED
    }
    far_over = over_limit(few, max(limits.max_missed, limits.max_group_error), MIN_RATED)
    limit = _percent(limits.max_missed)
    faults += [
        phrase("gate-claim-over-limit", figure=where.naming(few[where], {}), limit=limit)
        for where in sorted(far_over, key=lambda where: -few[where].wrong)
    ]
    rivals = some_of(sorted({where.rival for where in few}), 12)
    notes = [phrase("gate-rivals-unrated", rivals=rivals, least=MIN_RATED)] + [
        phrase("gate-unrated-misses", figure=where.naming(few[where], {}))
        for where in sorted(few, key=lambda where: -few[where].wrong)[:_MOST_DETAILS]
        if few[where].wrong and where not in far_over
    ]
    seen = phrase(
        "gate-claims-same-lot" if figures.same_lot else "gate-claims",
        measured=len(measured),
        screening=len(figures.claims) - len(measured),
        lots=figures.lots,
    )
    return _gate("test data", seen, None, faults, notes if few else [])


def _flips(candidate: Figures, serving: Figures | None) -> Gate:
    """For the audit's worst shift. The audit's own flags are the absolute limit."""

    def flipped(figures: Figures) -> float | None:
        shares = (share for key, share in figures.audit.items() if key.startswith("flipped_"))
        return max(shares, default=None)

    new, pieces = flipped(candidate), candidate.audited

    def allowed(old: float) -> float:
        if not (candidate.library and new):
            return old + _FLIPS_MARGIN
        ours, theirs = ({Where("missed"): Share(round(x * pieces), pieces)} for x in (new, old))
        return old if worse(ours, theirs, _FLIPS_MARGIN, enough=pieces + 1) else 1

    old = flipped(serving) if serving else None
    return _of_one_figure("flips under shifts", new, old, 1, allowed)


def _audit(candidate: Figures, serving: Figures | None) -> Gate:
    def count(figures: Figures) -> Phrase:
        return phrase("gate-flags", count=len(figures.audit_flags))

    if candidate.library and not candidate.audited:
        return _unrated("audit", candidate.audit_confounds)
    flags = candidate.audit_flag_phrases or tuple(map(verbatim, candidate.audit_flags))
    faults = flags if candidate.library or not flags else [phrase("listed", items=flags)]
    before = count(serving) if serving else None
    return _gate("audit", count(candidate), before, faults, candidate.audit_confounds)
