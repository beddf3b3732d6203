"""The one process that plans a study, hands out its runs and writes down what comes back."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from herbx_base.durable import write_durably
from herbx_base.errors import RefusedError
from herbx_base.phrases import phrase
from herbx_base.progress import Progress
from herbx_store.snapshots import Snapshot
from herbx_trainer.recipe import AnyRecipe
from herbx_trainer.study.folds import make_folds
from herbx_trainer.study.preset import Preset, reduced
from herbx_trainer.study.runs import Run, Scored
from herbx_trainer.study.sets import SeedSet
from herbx_trainer.study.work import score_bundle, time_run, train_bundle
from herbx_trainer.study.workers import Workers


@dataclass(frozen=True, eq=False)
class Study:
    preset: Preset
    folder: Path
    runs: Sequence[Run]
    sets: Sequence[SeedSet]
    """Whole, and the internal one first. Each run has its own part of them, in this order."""
    reductions: dict[str, str]
    """By recipe, what the reduced setting changed."""
    notes: Sequence[str]
    """What was left out, and why."""

    @classmethod
    def plan(
        cls,
        preset: Preset,
        folder: Path,
        snapshot: Snapshot,
        sets: Sequence[SeedSet],
        notes: Sequence[str],
        reduce: bool,
    ) -> "Study":
        folds = make_folds(snapshot, preset.folds, sets)
        runs, reductions = [], {}
        for full in preset.load_recipes():
            recipe = reduced(full, snapshot.examples) if reduce else full
            before, after = full.parameters(), recipe.parameters()
            if changed := [key for key in before if before[key] != after[key]]:
                reductions[full.name] = ", ".join(f"{k} {before[k]} → {after[k]}" for k in changed)
            runs += [
                Run(recipe, number, seed, fold, own, folder / "runs")
                for number, (fold, own) in enumerate(folds, 1)
                for seed in range(preset.seeds)
            ]
        return cls(preset, folder, runs, sets, reductions, notes)

    @cached_property
    def by_recipe(self) -> dict[str, list[Run]]:
        """By the name to show, which says if the recipe was reduced."""
        grouped: dict[str, list[Run]] = {}
        for run in self.runs:
            name = run.recipe.name + " (reduced)" * (run.recipe.name in self.reductions)
            grouped.setdefault(name, []).append(run)
        return grouped

    def results(self, simulated: bool = True) -> list[tuple[str, SeedSet, list[Scored]]]:
        """For each set and then each recipe, every run's outcomes."""
        return [
            (name, seeds, [run.scored[at] for run in runs])
            for at, seeds in enumerate(self.sets)
            if simulated or not seeds.scale
            for name, runs in self.by_recipe.items()
        ]

    def untrained(self) -> list[Run]:
        return [run for run in self.runs if not run.bundle.exists()]

    def estimate_s(self, workers: Workers) -> float:
        """Recipes that differ only in their loss take equally long, and are timed once."""
        alike: dict[str, Run] = {}
        counts: Counter[Run] = Counter()
        for run in self.untrained():
            counts[alike.setdefault(_workload(run.recipe), run)] += 1
        timings = workers.executor.map(
            time_run,
            [run.fold for run in counts],
            [run.recipe for run in counts],
            [sum(len(each.seeds) for each in run.sets) for run in counts],
        )
        every = [s for s, count in zip(timings, counts.values(), strict=True) for _ in range(count)]
        return max([sum(every) / workers.slots, *every])

    def carry_out(self, workers: Workers, log: Callable[[Run], None], report: Progress) -> None:
        """Do whatever is not yet in the folder. `log` is given each run once it is scored."""
        checkpoints = self.folder / "checkpoints" if workers.share_disk else None
        submit, waiting, done = workers.executor.submit, deque(self.runs), 0
        started: dict[Future[Any], tuple[Run, bool]] = {}
        report(phrase("stage-runs"), 0, len(self.runs))
        while waiting or started:
            while waiting and len(started) < workers.slots:
                run = waiting.popleft()
                if not run.bundle.exists():
                    task = (run.fold, run.recipe, run.seed, checkpoints)
                    started[submit(train_bundle, *task)] = run, True
                elif sets := run.unscored():
                    started[submit(score_bundle, run.bundle.read_bytes(), sets)] = run, False
                else:
                    if not run.receipt.exists():
                        log(run)
                        write_durably(run.receipt, b"")
                    report(phrase("stage-runs"), done := done + 1, len(self.runs))
            for future in wait(started, return_when=FIRST_COMPLETED).done:
                run, training = started.pop(future)
                try:
                    result = future.result()
                except RefusedError as error:
                    raise error.about(run.name) from error
                if training:
                    run.keep_bundle(*result)
                else:
                    run.keep_outcomes(result)
                waiting.appendleft(run)


def _workload(recipe: AnyRecipe) -> str:
    return recipe.model_dump_json(exclude={"name", "description", "loss"})
