"""From a lot's trays and amendments to its result, for stations and files alike. No I/O."""

import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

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


def new_lot(details: LotDetails, model: ModelRef, manifest: Manifest, now: datetime) -> LotRecord:
    sacks = sacks_to_sample(details.sacks)
    decision = decide(Tally(), manifest.held_out.counts, details.limit, sacks)
    return LotRecord(
        **dict(details),
        id=uuid.uuid4().hex,
        revision=0,
        opened_at=now,
        model=model,
        bundle_rates=manifest.held_out.counts,
        same_lot=manifest.same_lot,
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
    counts = Counter(
        (seed.tray.sack or 1, group_of(seed.prediction), seed.finding)
        for seed in seeds_of(lot, trays)
    )
    counted = tuple(LotTray(id=tray.id, sack=tray.sack or 1) for tray in trays)
    return decided(lot.model_copy(update={"trays": counted}), counts)


def decided(lot: LotRecord, counts: Counts) -> LotRecord:
    """Like `judged`, from the counts alone."""
    changes: dict[str, object] = {"revision": lot.revision + 1}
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
        decision = decide(tally, lot.rates, lot.limit, more_sacks, lot.closed_at is not None)
        changes[way] = decision.model_copy(update={"thin_sacks": tuple(thin)})
    return lot.model_copy(update={"decision": changes["unaided"]} | changes)


def group_of(prediction: Prediction) -> str:
    """The field of `Tally` that counts it until it is reviewed."""
    if prediction.verdict == "refer":
        return "unfamiliar" if prediction.reason in ("unfamiliar", "model-failure") else "referred"
    return "authentic" if prediction.verdict == "authentic" else "flagged"
