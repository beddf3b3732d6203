"""A run and its folder. Files are named by what they were made from, so none can go stale."""

import hashlib
import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics

from herbx_base.durable import write_durably
from herbx_protocol.verdicts import RATES
from herbx_store.snapshots import Snapshot
from herbx_trainer.recipe import AnyRecipe
from herbx_trainer.study.outcomes import Outcomes
from herbx_trainer.study.sets import SeedSet
from herbx_trainer.study.work import Cost


@dataclass(frozen=True, eq=False)
class Scored:
    """One run on one set. Shares are percentages, and NaN where there is nothing to share."""

    seeds: SeedSet
    outcomes: Outcomes
    fold: Snapshot

    @cached_property
    def called(self) -> NDArray[np.str_]:
        """Each seed's most probable class, and an empty name for a lost one."""
        called: NDArray[np.str_] = np.array([*self.fold.classes, ""])[self.outcomes["label"]]
        return called

    @property
    def real(self) -> NDArray[np.bool_]:
        return np.asarray(self.seeds.labels == self.fold.authentic)

    @cached_property
    def rates(self) -> dict[str, float]:
        verdicts = self.outcomes["verdict"]
        return {
            "accuracy": percent(self.called == self.seeds.labels),
            **{
                name: percent(verdicts[np.isin(self.real, truths)] == verdict)
                for name, (truths, verdict) in RATES.items()
            },
            "lost": percent(self.called == ""),
        }

    def roc(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """False and true positive rates, authentic being positive. A lost seed ranks worst."""
        if self.real.all() or not self.real.any():
            return np.full(2, np.nan), np.full(2, np.nan)
        odds = self.outcomes["log_odds"]
        known = np.nan_to_num(odds).astype(float)
        beyond = 2 * np.abs(known).max(initial=1)
        ranked = np.where(np.isnan(odds), np.where(self.real, -beyond, beyond), known)
        false, true, _ = metrics.roc_curve(self.real, ranked)
        return false, true

    def auc(self) -> float:
        """NaN unless the set has both authentic and counterfeit seeds."""
        return float(metrics.auc(*self.roc()))


@dataclass(frozen=True, eq=False)
class Run:
    recipe: AnyRecipe
    fold_number: int
    seed: int
    fold: Snapshot
    sets: Sequence[SeedSet]
    root: Path

    @property
    def name(self) -> str:
        return f"{self.recipe.name} fold {self.fold_number} seed {self.seed}"

    @cached_property
    def folder(self) -> Path:
        recipe = self.recipe.model_dump_json(exclude={"description"})
        made_from = f"{self.fold.sha256} {recipe} {self.seed} {version('herbx')}"
        plain = re.sub(r"[^\w.]+", "-", self.name)[-60:]
        return self.root / f"{plain}-{hashlib.sha256(made_from.encode()).hexdigest()[:12]}"

    @property
    def bundle(self) -> Path:
        return self.folder / "bundle.herbx"

    @property
    def receipt(self) -> Path:
        """Exists once the run has been logged with its present sets."""
        sets = " ".join(f"{each.name} {each.sha256}" for each in self.sets)
        return self.folder / f"logged-{hashlib.sha256(sets.encode()).hexdigest()[:12]}"

    @cached_property
    def cost(self) -> Cost:
        return Cost(**json.loads((self.folder / "cost.json").read_bytes()))

    @cached_property
    def scored(self) -> list[Scored]:
        return [Scored(each, np.load(self._outcomes(each)), self.fold) for each in self.sets]

    def unscored(self) -> list[SeedSet]:
        return [each for each in self.sets if not self._outcomes(each).exists()]

    def keep_bundle(self, content: bytes, cost: Cost) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for stale in [*self.folder.glob("*.npy"), *self.folder.glob("logged-*")]:
            stale.unlink()  # Of a bundle that was deleted.
        write_durably(self.folder / "cost.json", json.dumps(cost._asdict()).encode())
        write_durably(self.bundle, content)

    def keep_outcomes(self, outcomes: Sequence[Outcomes]) -> None:
        """One for each of `unscored()`."""
        for seeds, rows in zip(self.unscored(), outcomes, strict=True):
            np.save(content := io.BytesIO(), rows)
            write_durably(self._outcomes(seeds), content.getvalue())

    def _outcomes(self, seeds: SeedSet) -> Path:
        return self.folder / f"{seeds.sha256[:16]}.npy"


def percent(flags: NDArray[np.bool_]) -> float:
    return 100 * float(flags.mean()) if len(flags) else np.nan
