"""The report's plots, as SVG whose text stays text, so that a browser can spell any class."""

import io
import warnings
from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from herbx_trainer.study.driver import Study
from herbx_trainer.study.runs import Scored
from herbx_trainer.study.table import Mean
from herbx_trainer.study.tables import areas_by_class, overlap

_ACROSS = 3


def make_figures(study: Study) -> dict[str, bytes]:
    style = {
        "svg.fonttype": "none",
        "text.parse_math": False,
        "font.size": 9,
        "axes.titlesize": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    pictures = {}
    with mpl.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # They are only measured here.
        figures = {"accuracy": _accuracy(study), "roc": _roc(study), "sizes": _sizes(study)}
        if study.preset.scales:
            figures["scales"] = _scales(study)
        for name, figure in figures.items():
            figure.savefig(svg := io.BytesIO(), format="svg")
            pictures[name] = svg.getvalue()
    return pictures


def _accuracy(study: Study) -> Figure:
    names, rows = list(study.by_recipe), range(len(study.by_recipe))
    figure, panels = _panels(study, 0.9 + 0.28 * len(names), shared=True)
    for at, (recipe, seeds, runs) in enumerate(study.results(simulated=False)):
        axes, row, colour = panels[seeds.name], names.index(recipe), _colour(at % len(names))
        axes.plot(_accuracies(runs), [row] * len(runs), "o", color=colour, alpha=0.45, mec="none")
        axes.plot(np.mean(_accuracies(runs)), row, "|", color="black", markersize=12)
        axes.set_yticks(rows, names)
        axes.set(xlabel="Accuracy (%)", ylim=(len(names) - 0.5, -0.5))
        axes.grid(axis="x", color="0.92")
    return figure


def _scales(study: Study) -> Figure:
    shot = [each for each in study.sets if each.scale]
    origins = list(dict.fromkeys(each.origin for each in shot))
    figure, panels = _panels(study, 2.8, origins, legend=list(study.by_recipe), shared=True)
    results = {(recipe, seeds): runs for recipe, seeds, runs in study.results()}
    for origin, axes in panels.items():
        own = [each for each in study.sets if each.origin == origin]
        for at, recipe in enumerate(study.by_recipe):
            means = [Mean.of(_accuracies(results[recipe, seeds])) for seeds in own]
            x = np.arange(len(own)) + 0.2 * (at / len(study.by_recipe) - 0.5)
            y, error = np.array([[each.mean, each.sd or 0] for each in means]).T
            axes.errorbar(x, y, error, fmt="o", color=_colour(at), markersize=4, elinewidth=0.8)
            axes.plot(x[1:], y[1:], color=_colour(at), linewidth=1)
        ticks = [f"simulated\n{each.scale:.0%}" if each.scale else "as taken" for each in own]
        axes.set_xticks(range(len(own)), ticks)
        axes.set_ylabel("Accuracy (%)")
        axes.grid(axis="y", color="0.92")
    return figure


def _roc(study: Study) -> Figure:
    names, grid = list(study.by_recipe), np.linspace(0, 1, 401)
    figure, panels = _panels(study, 3, legend=names, shared=True)
    for recipe, seeds, runs in study.results(simulated=False):
        true = np.mean([np.interp(grid, *run.roc()) for run in runs], axis=0)
        axes = panels[seeds.name]
        axes.plot(np.r_[0, grid], np.r_[0, true], color=_colour(names.index(recipe)), linewidth=1.2)
        axes.plot([0, 1], [0, 1], ":", color="0.7", linewidth=0.8)
        axes.set(xlabel="Counterfeits passed", ylabel="Authentic seeds passed")
    return figure


def _sizes(study: Study) -> Figure:
    fold = study.runs[0].fold
    figure, panels = _panels(study, 2.4, legend=fold.classes)
    for seeds in (each for each in study.sets if not each.scale):
        axes, by_class = panels[seeds.name], areas_by_class(seeds)
        edges = np.histogram_bin_edges(np.concatenate(list(by_class.values())) / 1000, 30).tolist()
        for label, areas in by_class.items():
            colour = _colour(fold.classes.index(label))
            axes.hist(areas / 1000, edges, histtype="stepfilled", color=colour, alpha=0.55)
        low, high = overlap(seeds, fold.authentic)
        if low <= high:
            axes.axvspan(low / 1000, high / 1000, color="0.93", zorder=0)
        axes.set(xlabel="Box area (1,000 px²)", ylabel="Seeds")
    return figure


def _panels(
    study: Study,
    height_in: float,
    titles: Sequence[str] = (),
    legend: Sequence[str] = (),
    shared: bool = False,
) -> tuple[Figure, dict[str, Axes]]:
    """A panel for each title: by default, for each set of real photos."""
    titles = titles or [each.name for each in study.sets if not each.scale]
    across, down = min(len(titles), _ACROSS), -(-len(titles) // _ACROSS)
    size = (min(9, 3 + 2.8 * across), height_in * down + 0.2 * -(-len(legend) // across))
    figure = Figure(size, layout="constrained")
    grid = figure.subplots(down, across, sharex=shared, sharey=shared, squeeze=False).ravel()
    for axes, title in zip(grid, titles, strict=False):
        axes.set_title(title)
    for unused in grid[len(titles) :]:
        unused.remove()
    if legend:
        keys = [Line2D([], [], color=_colour(at), linewidth=3) for at in range(len(legend))]
        figure.legend(keys, legend, loc="outside lower center", ncols=across + 1, frameon=False)
    return figure, dict(zip(titles, grid, strict=False))


def _colour(at: int) -> tuple[float, float, float, float]:
    """Ten strong colours, then their pale twins."""
    return mpl.colormaps["tab20"]((2 * at + at // 10) % 20)


def _accuracies(runs: Sequence[Scored]) -> list[float]:
    return [run.rates["accuracy"] for run in runs]
