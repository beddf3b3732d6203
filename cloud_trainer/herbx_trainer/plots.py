"""The pictures that go into MLflow with each version, as PNG."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from herbx_trainer.training import Trained

_MOST_WRITTEN = 8
"""With more classes, the cells of the confusion matrix get no numbers."""
_MOST_NAMED = 64


def plots(trained: Trained) -> dict[str, bytes]:
    """Only those that have something to show."""
    manifest = trained.bundle.manifest
    origin = "synthetic pieces" if manifest.synthetic else "pieces"
    titles = {}
    if len(manifest.classes) > 1 and manifest.held_out.specimens:
        titles[_confusion] = f"Held-out {origin}"
    if trained.predictions:
        titles[_confidence] = f"Held-out {origin}"
    if any(loss > 0 for loss in trained.losses):
        titles[_loss] = f"Training on {origin}"
    pictures = {}
    for draw, title in titles.items():
        if draw is _confusion and len(manifest.classes) > _MOST_WRITTEN:
            figure = Figure(figsize=(10, 10))  # Fitting the margins to 120 names is slow.
            figure.subplots_adjust(left=0.2, bottom=0.2, right=0.97, top=0.97)
        else:
            figure = Figure(figsize=(5, 4), layout="constrained")
        draw(figure.add_subplot(title=title), trained)
        figure.savefig(png := io.BytesIO(), format="png", dpi=110)
        pictures[f"{draw.__name__.lstrip('_')}.png"] = png.getvalue()
    return pictures


def _confusion(axes: Axes, trained: Trained) -> None:
    manifest = trained.bundle.manifest
    classes, confusion = manifest.classes, manifest.held_out.confusion
    counts = np.array([[confusion[truth][label] for label in classes] for truth in classes])
    axes.set(xlabel="Most probable class", ylabel="True class")
    # The bundled font spells only some scripts, so other names go by their place in the manifest.
    names = [name[:30] if name.isascii() else f"class {at + 1}" for at, name in enumerate(classes)]
    if len(classes) <= _MOST_WRITTEN:
        axes.imshow(counts, cmap="Greens", vmin=0, vmax=1.5 * counts.max())
        for (row, column), count in np.ndenumerate(counts):
            axes.text(column, row, str(count), ha="center", va="center")
        axes.set_xticks(range(len(names)), names, parse_math=False, rotation=90 * (len(names) > 3))
        axes.set_yticks(range(len(names)), names, parse_math=False)
        return
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(np.sqrt(shares), cmap="Greens", vmin=0, vmax=1)  # The root, so one error shows.
    if len(classes) <= _MOST_NAMED:
        axes.set_xticks(range(len(names)), names, parse_math=False, fontsize=7, rotation=90)
        axes.set_yticks(range(len(names)), names, parse_math=False, fontsize=7)


def _confidence(axes: Axes, trained: Trained) -> None:
    """In a library of claims, each piece is claimed to be its own class."""
    manifest = trained.bundle.manifest
    alone = len(manifest.classes) == 1  # A lone class is always certain.
    real: list[float] = []
    fake: list[float] = []
    for piece, said in zip(trained.held_out.examples, trained.predictions, strict=True):
        claim = manifest.authentic or piece.label
        figure = said.unfamiliarity if alone else said.probabilities.get(claim)
        (real if piece.label == claim else fake).append(figure or 0)
    if alone:
        axes.hist(np.minimum(real, 3), bins=30, range=(0, 3), label="authentic")
        axes.axvspan(1, 3, color="0.9", zorder=0, label="referred")
    else:
        axes.hist([real, fake], bins=25, range=(0, 1), label=["authentic", "counterfeit"], log=True)
    if manifest.authentic and not alone:
        limits = manifest.claim().thresholds
        axes.axvspan(
            1 - limits.counterfeit, limits.authentic, color="0.9", zorder=0, label="referred"
        )
    axes.set(xlabel="Unfamiliarity" if alone else "Probability of the claim", ylabel="Pieces")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=3, frameon=False)


def _loss(axes: Axes, trained: Trained) -> None:
    span = max(1, len(trained.losses) // 40)
    axes.plot(np.convolve(trained.losses, np.ones(span) / span, "valid"))
    axes.set(xlabel="Step", ylabel=f"Loss, mean of {span} steps", yscale="log")
