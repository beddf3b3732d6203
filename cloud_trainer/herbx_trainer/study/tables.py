"""The papers' tables, a function each. Sets and recipes come in the study's order."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from herbx_trainer.study.driver import Study
from herbx_trainer.study.outcomes import MAPS
from herbx_trainer.study.runs import Scored, percent
from herbx_trainer.study.sets import SeedSet
from herbx_trainer.study.table import Mean, Row, Table

GAMMA = 2
"""Of the modulating factor, whatever loss a recipe was trained with."""

_RATES = {
    "accuracy": "Accuracy (%)",
    "missed": "Missed (%)",
    "false_alarms": "False alarms (%)",
    "referred": "Referred (%)",
    "lost": "Lost (%)",
}


def summary(study: Study) -> Iterator[Row]:
    for recipe, seeds, runs in study.results():
        rates = {title: Mean.of([run.rates[key] for run in runs]) for key, title in _RATES.items()}
        yield {"Test set": seeds.name, "Recipe": recipe, **rates}


def gap(study: Study) -> Iterator[Row]:
    for recipe, seeds, runs in study.results():
        if seeds.kind != "internal":
            home = np.array([run.scored[0].rates["accuracy"] for run in study.by_recipe[recipe]])
            away = np.array([run.rates["accuracy"] for run in runs])
            yield {
                "Test set": seeds.name,
                "Recipe": recipe,
                "Internal (%)": Mean.of(home),
                "This set (%)": Mean.of(away),
                "Gap (points)": Mean.of(home - away),
            }


def classes(study: Study) -> Iterator[Row]:
    for where, label, runs in _by_class(study):
        pairs = [(run.seeds.labels == label, run.called == label) for run in runs]
        right, true, called = np.array([[(t & c).sum(), t.sum(), c.sum()] for t, c in pairs]).T
        yield where | {
            "Precision (%)": Mean.of(100 * right / called.clip(min=1)),
            "Recall (%)": Mean.of(100 * right / true),
            "F1 (%)": Mean.of(200 * right / (true + called)),
        }


def confusion(study: Study) -> Iterator[Row]:
    for where, label, runs in _by_class(study):
        called = Counter(name for run in runs for name in run.called[run.seeds.labels == label])
        for name in (*runs[0].fold.classes, ""):
            share = 100 * called[name] / called.total()
            yield where | {"Called": name or "(lost)", "Seeds": called[name], "Share (%)": share}


def auc(study: Study) -> Iterator[Row]:
    for recipe, seeds, runs in study.results(simulated=False):
        areas = [run.auc() for run in runs]
        yield {"Test set": seeds.name, "Recipe": recipe, "AUC": Mean.of(areas, 4)}


def sizes(study: Study) -> Iterator[Row]:
    for seeds in (each for each in study.sets if not each.scale):
        by_class = areas_by_class(seeds)
        low, high = overlap(seeds, study.runs[0].fold.authentic)
        for label, areas in by_class.items():
            yield {
                "Photos": seeds.name,
                "Class": label,
                "Seeds": len(areas),
                "Box area (px²)": Mean.of(areas, 0),
                "Overlap (px²)": f"{low:,.0f} to {high:,.0f}" if low <= high else "none",
                "In the overlap (%)": percent((low <= areas) & (areas <= high)),
            }


def misclassified(study: Study) -> Iterator[Row]:
    for where, label, runs in _by_class(study):
        own = [(run, (run.seeds.labels == label) & (run.called != "")) for run in runs]
        wrong = [run.seeds.areas[found & (run.called != label)] for run, found in own]
        means = [areas.mean() for areas in wrong if len(areas)]
        every = np.concatenate([run.seeds.areas[found] for run, found in own])
        yield where | {
            "Runs that erred": f"{len(means)} of {len(runs)}",
            "Misclassified (px²)": Mean.of(means, 0),
            "Whole class (px²)": Mean.of(every, 0),
        }


def shortcut(study: Study) -> Iterator[Row]:
    at_home = areas_by_class(study.sets[0])
    for where, label, runs in _by_class(study):
        others = np.concatenate([areas for name, areas in at_home.items() if name != label])
        large = at_home[label].mean() > others.mean()
        areas = np.concatenate([run.seeds.areas[run.seeds.labels == label] for run in runs])
        losses = _pooled(runs, label, "loss")[~np.isnan(areas)]
        areas = areas[~np.isnan(areas)]
        supportive = (areas > np.median(areas)) == large if len(areas) else areas > 0
        for name, members in (("supportive", supportive), ("violating", ~supportive)):
            p_t = np.exp(-losses[members])
            yield where | {
                "Shortcut": f"{name} ({'large' if large == (name == 'supportive') else 'small'})",
                "Loss": Mean.of(losses[members], 3),
                "p_t": Mean.of(p_t, 3),
                "Modulating factor": Mean.of((1 - p_t) ** GAMMA, 3),
            }


def localisation(study: Study) -> Iterator[Row]:
    for recipe, seeds, runs in study.results(simulated=False):
        hits, ious = (np.concatenate([run.outcomes[key] for run in runs]) for key in ("hit", "iou"))
        for at, name in enumerate(("Grad-CAM++", "centred blob", "random map")):
            yield {
                "Test set": seeds.name,
                "Recipe": recipe,
                "Map": name,
                "Pointing game (%)": 100 * float(np.nanmean(hits[:, at])),
                "IoU": Mean.of(ious[:, at], 3),
            }


def paired(study: Study) -> Iterator[Row]:
    first = next(iter(study.by_recipe))
    results = study.results(simulated=False)
    photos = {(recipe, seeds.name): _by_photo(runs) for recipe, seeds, runs in results}
    for (recipe, name), own in photos.items():
        over_first = own - photos[first, name]
        change = own.mean(axis=0) - photos[recipe, study.sets[0].name].mean(axis=0)
        compared, away = recipe != first, name != study.sets[0].name
        if compared or away:
            yield {
                "Test set": name,
                "Recipe": recipe,
                "Pointing over first (points)": Mean.of(100 * over_first[:, 0] if compared else []),
                "IoU over first": Mean.of(over_first[:, 1] if compared else [], 3),
                "Pointing from internal (points)": Mean.of([100 * change[0]] if away else []),
                "IoU from internal": Mean.of([change[1]] if away else [], 3),
            }


def spread(study: Study) -> Iterator[Row]:
    for where, label, runs in _by_class(study):
        yield where | {"Central spread": Mean.of(_pooled(runs, label, "spread"))}


def cost(study: Study) -> Iterator[Row]:
    for recipe, runs in study.by_recipe.items():
        yield {
            "Recipe": recipe,
            "Input (px)": runs[0].recipe.input.size_px,
            "Parameters": runs[0].cost.parameters,
            "Bundle (MB)": runs[0].bundle.stat().st_size / 1e6,
            "Latency (ms)": Mean.of([run.cost.latency_ms for run in runs], 1),
            "Training (s)": Mean.of([run.cost.training_s for run in runs], 0),
        }


def every_run(study: Study) -> Iterator[Row]:
    for recipe, runs in study.by_recipe.items():
        for run in runs:
            for each in run.scored:
                where: Row = {"Recipe": recipe, "Fold": run.fold_number, "Seed": run.seed}
                where |= {"Test set": each.seeds.name, "Seeds": len(each.seeds.seeds)}
                yield where | {title: each.rates[key] for key, title in _RATES.items()}


def make_tables(study: Study) -> dict[str, Table]:
    """Those that the study has rows for."""
    makers: Sequence[Callable[[Study], Iterator[Row]]] = (
        *(summary, gap, classes, confusion, auc, sizes, misclassified, shortcut),
        *(localisation, paired, spread, cost, every_run),
    )
    tables = (Table(make.__name__.replace("_", "-"), list(make(study))) for make in makers)
    return {table.name: table for table in tables if table.rows}


def areas_by_class(seeds: SeedSet) -> dict[str, NDArray[np.float64]]:
    found = ~np.isnan(seeds.areas)
    labels = sorted(set(seeds.labels[found].tolist()))
    return {label: seeds.areas[found & (seeds.labels == label)] for label in labels}


def overlap(seeds: SeedSet, authentic: str | None) -> tuple[float, float]:
    """The areas that both authentic and counterfeit seeds reach. Empty if low is above high."""
    real, found = seeds.labels == authentic, ~np.isnan(seeds.areas)
    sides = seeds.areas[found & real], seeds.areas[found & ~real]
    low = max(side.min(initial=np.inf) for side in sides)
    return low, min(side.max(initial=0) for side in sides)


def _by_class(study: Study) -> Iterator[tuple[Row, str, list[Scored]]]:
    for recipe, seeds, runs in study.results(simulated=False):
        for label in sorted(set(seeds.labels.tolist())):
            yield {"Test set": seeds.name, "Recipe": recipe, "Class": label}, label, runs


def _pooled(runs: Sequence[Scored], label: str, field: str) -> NDArray[np.float32]:
    return np.concatenate([run.outcomes[field][run.seeds.labels == label] for run in runs])


def _by_photo(runs: Sequence[Scored]) -> NDArray[np.float64]:
    """(photos, 2): each photo's mean hit and IoU over its seeds and the runs that scored it."""
    rows = np.concatenate([run.outcomes for run in runs])
    found = rows["label"] >= 0
    photos = np.array([seed.photo for run in runs for seed in run.seeds.seeds])[found]
    _, places, counts = np.unique(photos, return_inverse=True, return_counts=True)
    own = (rows[key][found, MAPS.index("model")] for key in ("hit", "iou"))
    return np.column_stack([np.bincount(places, values) / counts for values in own])
