"""From a lot's trays and amendments to its result, for stations and files alike. No I/O."""

import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from herbx_lots.rule import decide, sacks_to_sample, thin_sacks
from herbx_protocol.lots import Finding, LotDetails, LotRecord, LotTray, SeedRef, Tally
from herbx_protocol.manifest import Manifest
from herbx_protocol.trays import ModelRef, TrayRecord
from herbx_protocol.verdicts import Prediction

_GROUP_BY_FINDING = {"authentic": "cleared", "counterfeit": "confirmed", "not-a-seed": None}

Counts = Mapping[tuple[int, str, Finding | None], int]
"""How many of a lot's seeds have each sack, `group_of` and finding."""


class LotSeed(NamedTuple):
    ref: SeedRef
    tray: TrayRecord
    prediction: Prediction
    finding: Finding | None
    """The last amendment's, if there is one."""

    @property
    def pending(self) -> bool:
        return self.finding is None and self.prediction.verdict != "authentic"


def model_fields(ref: ModelRef, manifest: Manifest) -> dict[str, Any]:
    """The fields of a `LotRecord` that follow from its model and `ref.claim`, with `model`."""
    name = manifest.claim_named(ref.claim)
    claim = manifest.claim(name)
    return {
        "model": ref,
        "bundle_rates": claim.counts,
        "same_lot": manifest.same_lot,
        "screening": claim.screening,
        "rivals": tuple(each for each in manifest.classes if each != name),
    }


def new_lot(details: LotDetails, model: ModelRef, manifest: Manifest, now: datetime) -> LotRecord:
    sacks, of_model = sacks_to_sample(details.sacks), model_fields(model, manifest)
    rates, screening = of_model["bundle_rates"], of_model["screening"]
    decision = decide(Tally(), rates, details.limit, sacks, screening=screening)
    return LotRecord(
        **dict(details),
        **of_model,
        id=uuid.uuid4().hex,
        revision=0,
        opened_at=now,
        sacks_to_sample=sacks,
        decision=decision,
        unaided=decision,
    )


def seeds_of(lot: LotRecord, trays: Sequence[TrayRecord]) -> Iterator[LotSeed]:
    findings = {(each.tray, each.specimen): each.finding for each in lot.amendments}
    for number, tray in enumerate(trays, 1):
        for index, prediction in enumerate(tray.specimens):
            ref = SeedRef(tray=number, seed=index + 1)
            yield LotSeed(ref, tray, prediction, findings.get((tray.id, index)))


def judged(lot: LotRecord, trays: Sequence[TrayRecord]) -> LotRecord:
    """The lot's next revision, made up of `trays` and decided both ways."""
    seeds = list(seeds_of(lot, trays))
    counts = Counter(
        (seed.tray.sack or 1, group_of(seed.prediction), seed.finding) for seed in seeds
    )
    standing = (seed.prediction for seed in seeds if seed.finding in (None, "counterfeit"))
    counted = tuple(LotTray(id=tray.id, sack=tray.sack or 1) for tray in trays)
    return decided(lot.model_copy(update={"trays": counted}), counts, recognised_in(standing))


def recognised_in(predictions: Iterable[Prediction]) -> Counter[str]:
    """The flagged ones, by the class that they were recognised as."""
    return Counter(each.label for each in predictions if each.verdict == "counterfeit")


def decided(
    lot: LotRecord, counts: Counts, recognised: Mapping[str, int] | None = None
) -> LotRecord:
    """Like `judged`, from the counts alone. Without `recognised`, the lot keeps its own."""
    changes: dict[str, object] = {"revision": lot.revision + 1}
    if recognised is not None:
        ranked = sorted(recognised.items(), key=lambda each: (-each[1], each[0]))
        changes["recognised"] = {name: count for name, count in ranked if count}
    reviewed = any(finding for _, _, finding in counts)
    for way in ("unaided", "decision") if reviewed else ("unaided",):
        by_group, by_sack = Counter[str](), Counter[int]()
        for (sack, unaided, finding), seeds in counts.items():
            if group := _GROUP_BY_FINDING[finding] if finding and way == "decision" else unaided:
                by_group[group] += seeds
                by_sack[sack] += seeds
        tally = Tally(**by_group)
        thin = thin_sacks(by_sack)
        more_sacks = max(0, lot.sacks_to_sample - len(by_sack) + len(thin))
        closed = lot.closed_at is not None
        decision = decide(tally, lot.rates, lot.limit, more_sacks, closed, lot.screening)
        if lot.abandoned:
            unknown = {"outcome": "inconclusive", "share": None, "low": 0.0, "high": 1.0}
            decision = decision.model_copy(update=unknown)
        changes[way] = decision.model_copy(update={"thin_sacks": tuple(thin)})
    return lot.model_copy(update={"decision": changes["unaided"]} | changes)


def group_of(prediction: Prediction) -> str:
    """The field of `Tally` that counts it until it is reviewed."""
    if prediction.verdict == "refer":
        return "unfamiliar" if prediction.reason in ("unfamiliar", "model-failure") else "referred"
    return "authentic" if prediction.verdict == "authentic" else "flagged"
