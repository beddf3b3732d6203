"""The pictures that go into MLflow with each version, as PNG."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from herbx_trainer.training import Trained


def plots(trained: Trained) -> dict[str, bytes]:
    origin = "synthetic seeds" if trained.bundle.manifest.synthetic else "seeds"
    titles = {
        _confusion: f"Held-out {origin}",
        _confidence: f"Held-out {origin} and the thresholds",
        _loss: f"Training on {origin}",
    }
    pictures = {}
    for draw, title in titles.items():
        figure = Figure(figsize=(5, 4), layout="constrained")
        draw(figure.add_subplot(title=title), trained)
        figure.savefig(png := io.BytesIO(), format="png", dpi=110)
        pictures[f"{draw.__name__.lstrip('_')}.png"] = png.getvalue()
    return pictures


def _confusion(axes: Axes, trained: Trained) -> None:
    manifest = trained.bundle.manifest
    counts = np.array([list(row.values()) for row in manifest.held_out.confusion.values()])
    # The bundled font spells only some scripts, so other names go by their place in the manifest.
    names = [
        name if name.isascii() else f"class {at + 1}" for at, name in enumerate(manifest.classes)
    ]
    axes.imshow(counts, cmap="Greens", vmin=0, vmax=1.5 * counts.max())
    for (row, column), count in np.ndenumerate(counts):
        axes.text(column, row, str(count), ha="center", va="center")
    axes.set_xticks(range(len(names)), names, parse_math=False)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(xlabel="Most probable class", ylabel="True class")


def _confidence(axes: Axes, trained: Trained) -> None:
    manifest = trained.bundle.manifest
    claim = manifest.claim_named(None)
    belief = np.array([each.probabilities[claim] for each in trained.predictions])
    real = trained.held_out.targets == manifest.classes.index(claim)
    axes.hist(
        [belief[real], belief[~real]],
        bins=25,
        range=(0, 1),
        label=["authentic", "counterfeit"],
        log=True,
    )
    thresholds = manifest.claim().thresholds
    axes.axvspan(
        1 - thresholds.counterfeit, thresholds.authentic, color="0.9", zorder=0, label="referred"
    )
    axes.set(xlabel="Probability of authentic", ylabel="Seeds")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=3, frameon=False)


def _loss(axes: Axes, trained: Trained) -> None:
    span = max(1, len(trained.losses) // 40)
    axes.plot(np.convolve(trained.losses, np.ones(span) / span, "valid"))
    axes.set(xlabel="Step", ylabel=f"Loss, mean of {span} steps", yscale="log")
