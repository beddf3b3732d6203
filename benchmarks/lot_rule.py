"""Simulate the lot rule: `python benchmarks/lot_rule.py`. Exits 1 if a target is missed.

Seeds of both kinds get 2% wrong verdicts and 7% referrals unless a row says otherwise. Every lot
draws its own calibration set, is looked at after each tray, and stops at its first pass or fail.
"""

import argparse
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from herbx_lots.rule import seed_cap, settle
from herbx_protocol.lots import Tally
from herbx_protocol.verdicts import ErrorCounts, VerdictCounts

TRAY_SEEDS = 50


@dataclass(frozen=True)
class Rates:
    missed: float = 0.02
    false_alarms: float = 0.02
    genuine_referred: float = 0.07
    fakes_referred: float = 0.07

    @property
    def genuine(self) -> list[float]:
        """Chances of the verdicts authentic, counterfeit and refer."""
        return [
            1 - self.false_alarms - self.genuine_referred,
            self.false_alarms,
            self.genuine_referred,
        ]

    @property
    def fakes(self) -> list[float]:
        return [self.missed, 1 - self.missed - self.fakes_referred, self.fakes_referred]


@dataclass(frozen=True)
class Case:
    limit: float
    share: float
    reviewed: bool
    field: Rates = Rates()
    measured: Rates = Rates()
    unfamiliar: float = 0.0
    """The share of referrals whose reason is `unfamiliar`."""
    within: int | None = None
    target: tuple[str, str, float] | None = None


def run_lot(case: Case, calibration: int, rng: np.random.Generator) -> tuple[str | None, int]:
    def measure(chances: list[float]) -> VerdictCounts:
        authentic, counterfeit, refer = rng.multinomial(calibration, chances).tolist()
        return VerdictCounts(authentic=authentic, counterfeit=counterfeit, refer=refer)

    rates = ErrorCounts(
        of_authentic=measure(case.measured.genuine), of_counterfeit=measure(case.measured.fakes)
    )
    chances = np.array([case.field.genuine, case.field.fakes]) * [[1 - case.share], [case.share]]
    trays = (case.within or seed_cap(case.limit)) // TRAY_SEEDS
    drawn = rng.multinomial(TRAY_SEEDS, chances.ravel(), trays).reshape(trays, 2, 3)
    strange = rng.binomial(drawn[:, :, 2].sum(1), case.unfamiliar).cumsum().tolist()
    for (genuine, fakes), unfamiliar in zip(drawn.cumsum(0).tolist(), strange, strict=True):
        passed, flagged, referred = (g + f for g, f in zip(genuine, fakes, strict=True))
        referred -= unfamiliar
        looks = [Tally(authentic=passed, flagged=flagged, referred=referred, unfamiliar=unfamiliar)]
        if case.reviewed:  # The model's own result is shown too, and could be acted on.
            looks.insert(
                0, Tally(authentic=passed, cleared=sum(genuine[1:]), confirmed=sum(fakes[1:]))
            )
        for tally in looks:
            if outcome := settle(tally, rates, case.limit):
                return outcome, tally.seeds
    return None, trays * TRAY_SEEDS


def cases() -> Iterator[tuple[str, Case]]:
    ways = [(limit, reviewed) for limit in (0.02, 0.05) for reviewed in (True, False)]
    for limit, reviewed in ways:
        yield "at its limit", Case(limit, limit, reviewed, target=("pass", "<=", 0.05))
    for limit, reviewed in ways:
        yield "clean", Case(limit, 0, reviewed, target=("fail", "<=", 0.01))
    yield "clean", Case(0.02, 0, True, within=250, target=("pass", ">=", 0.95))
    yield "3 × limit", Case(0.02, 0.06, True, within=500, target=("fail", ">=", 0.9))
    yield "clean", Case(0.05, 0, False, within=1000, target=("pass", ">=", 0.85))
    yield "a quarter of its limit", Case(0.02, 0.005, True)
    yield "clean, 2 in 7 referrals unfamiliar", Case(0.05, 0, False, unfamiliar=2 / 7)
    shy = Rates(fakes_referred=0.5)
    for reviewed in (True, False):
        case = Case(0.05, 0.05, reviewed, shy, shy, target=("pass", "<=", 0.05))
        yield "at its limit, half the fakes referred", case
    worse, blind = Rates(missed=0.08, false_alarms=0.08), Rates(missed=0.5)
    for check, checked in (("unchecked", False), ("checked", True)):
        for limit, reviewed in ((0.02, True), (0.02, False), (0.05, False)):
            case = Case(limit, limit, reviewed, worse, worse if checked else Rates())
            yield f"at its limit, 8% errors, {check}", case
            yield f"clean, 8% errors, {check}", replace(case, share=0)
        case = Case(0.02, 0.02, True, blind, blind if checked else Rates())
        yield f"at its limit, half the fakes missed, {check}", case


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lots", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--calibration", type=int, nargs="+", default=[80, 1000])
    options = parser.parse_args()
    missed = False
    for calibration in options.calibration:
        print(f"\n{calibration} calibration seeds a class, {options.lots} lots a row\n")
        print("| Lot | Limit | Review | Within | Pass | Fail | Median seeds | Target |")
        print("|---|---|---|---|---|---|---|---|")
        for row, (name, case) in enumerate(cases()):
            rng = np.random.default_rng([options.seed, calibration, row])
            lots = [run_lot(case, calibration, rng) for _ in range(options.lots)]
            shares = {
                way: sum(lot[0] == way for lot in lots) / len(lots) for way in ("pass", "fail")
            }
            target = ""
            if case.target:
                way, sign, bound = case.target
                met = shares[way] <= bound if sign == "<=" else shares[way] >= bound
                target = f"{way} {sign} {bound:.0%}: {'met' if met else 'MISSED'}"
                missed |= not met
            print(
                f"| {name} | {case.limit:.0%} | {'yes' if case.reviewed else 'no'} "
                f"| {case.within or seed_cap(case.limit)} "
                f"| {shares['pass']:.1%} | {shares['fail']:.1%} "
                f"| {statistics.median(seeds for _, seeds in lots):.0f} | {target} |"
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
