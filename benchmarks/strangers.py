"""The default recipe beside anomalib's PatchCore and PaDiM, taught from genuine pieces alone.

    python -m benchmarks.strangers DATA [liriope|songbei|kirmizi ...] [--learned N] [--tested N]

All three learn from the same pieces, and judge the same masked, aligned crops on one thread. Each
one's threshold keeps 90% of the held-out genuine pieces. Our time includes drawing the crop, and
the peers' does not. The defaults are small because PatchCore's fit grows with the square of
`--learned`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.anomalib_peer import SIZE_PX, Scored, timed
from benchmarks.verdicts import Pieces, some_of_each, source_of
from herbx_base.progress import unwatched
from herbx_trainer.recipe import Recipe
from herbx_trainer.study.sets import read_sets
from herbx_trainer.training import train
from herbx_vision.evaluate.labelled_folders import LabelledFolder, LabelledPhoto
from herbx_vision.model.inference import Model
from herbx_vision.model.inputs import to_input
from herbx_vision.photo.cutouts import decode_cutout

ROOT = Path(__file__).parents[1]
ANOMALIB = "anomalib==2.9.0"
KEPT = 0.9
OURS = "Herb-X"
CASES = {
    "liriope": ("herbs", ["curcuma"]),
    "songbei": ("fritillaria/train", ["qingbei", "lubei"]),
    "kirmizi": ("pistachio/train", ["siirt"]),
}
"""For each genuine class, its folder and its strangers."""
Peer = Callable[[Path], dict[str, Scored]]


class Trial(NamedTuple):
    learned: Pieces
    genuine: Pieces
    strangers: Pieces


def draw(data: Path, name: str, learned: int, tested: int, run: int) -> Trial:
    """Each run holds out another fifth of the genuine photos, which is one tray of Liriope."""
    folder, rivals = CASES[name]
    photos = LabelledFolder.read(data / folder).photos

    def shuffled(label: str, seed: int) -> list[LabelledPhoto]:
        own = [each for each in photos if each.label == label]
        return [own[at] for at in np.random.default_rng(seed).permutation(len(own))]

    def some(among: Sequence[LabelledPhoto], count: int) -> list:
        spare = count // 4  # For photos in which no whole piece is found.
        [found], _ = read_sets(folder, among[: count + spare], [], unwatched)
        return some_of_each(found.seeds, count, run)

    genuine = shuffled(name, 0)
    held_out = genuine[run::5]
    return Trial(
        some([each for each in genuine if each not in held_out], learned),
        some(held_out, tested),
        [e for rival in rivals for e in some(shuffled(rival, run), tested // len(rivals))],
    )


@contextmanager
def anomalib() -> Iterator[Peer]:
    uv, home = ROOT / ".tools/bin/uv", ROOT / ".tools/anomalib"
    pinned = [f"{name}=={version(name)}" for name in ("torch", "timm")]
    for step in (
        ["venv", "--allow-existing", "--python", sys.executable, home],
        ["pip", "install", "--no-config", "--python", home, ANOMALIB, *pinned],
    ):
        subprocess.run([uv, "--quiet", *step], check=True)
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "TQDM_DISABLE": "1"}
    # Or glibc gives each large tensor back to the system, and the peers pay for it in page faults.
    keep_memory = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}
    with subprocess.Popen(
        [home / "bin/python", "-m", "benchmarks.anomalib_peer"],
        cwd=ROOT,
        env=os.environ | quiet | keep_memory,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def ask(job: Path) -> dict[str, Scored]:
            print(job, file=process.stdin, flush=True)
            answer = json.loads(process.stdout.readline())
            return {method: Scored(*each) for method, each in answer.items()}

        yield ask


def compare(name: str, trial: Trial, run: int, peer: Peer, scratch: Path) -> dict[str, Scored]:
    """Each method's scores: of the genuine pieces, and then of the strangers."""
    bundle = train(source_of([name], trial.learned), Recipe.load("default"), run).bundle
    model = Model.load(bundle, scratch, threads=1)
    tested = [(decode_cutout(e.crop), e.box) for e in [*trial.genuine, *trial.strangers]]

    def score(pieces: Sequence) -> list[float]:
        said, _ = model.classify(*zip(*pieces, strict=True))
        return [each.unfamiliarity for each in said]

    larger = model.manifest.preprocessing.model_copy(update={"size_px": SIZE_PX})
    np.savez(
        job := scratch / "crops.npz",
        learned=[to_input(decode_cutout(each.crop), larger) for each in trial.learned],
        tested=[to_input(cutout, larger) for cutout, _ in tested],
        run=run,
    )
    return {OURS: timed(score, tested), **peer(job)}


def report(name: str, runs: Sequence[tuple[Trial, dict[str, Scored]]]) -> None:
    """Counts are summed over the runs, each of which has its own threshold."""
    learned = ", ".join(str(len(trial.learned)) for trial, _ in runs)
    print(f"\n{name}, from {learned} pieces\n")
    print("| Method | Genuine kept | Strangers passed | AUROC | CPU a piece | Wall a piece |")
    print("|---|---|---|---|---|---|")
    for method in runs[0][1]:
        passed, areas = defaultdict(list), []
        for trial, found in runs:
            labels = np.array([each.label for each in [*trial.genuine, *trial.strangers]])
            scores = np.array(found[method].scores)
            threshold = np.quantile(scores[labels == name], KEPT, method="inverted_cdf")
            for label, score in zip(labels, scores, strict=True):
                passed[label].append(score <= threshold)
            areas.append(roc_auc_score(labels != name, scores))
        pieces = sum(map(len, passed.values()))
        counts = {label: f"{sum(each)} of {len(each)}" for label, each in passed.items()}
        cells = [method, counts.pop(name), ", ".join(f"{n} {of}" for of, n in counts.items())]
        cells.append(f"{np.mean(areas):.3f}")
        for clock in ("cpu_s", "wall_s"):
            own, ours = (sum(getattr(f[m], clock) for _, f in runs) for m in (method, OURS))
            cells.append(f"{1000 * own / pieces:.1f} ms ({own / ours:.1f}×)")
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}")
    parser.add_argument("--learned", type=int, default=30, help="genuine pieces to learn from")
    parser.add_argument("--tested", type=int, default=30, help="genuine, and as many strangers")
    parser.add_argument("--runs", type=int, default=1, choices=range(1, 6))
    given = parser.parse_args()
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch, anomalib() as peer:
        for name in given.cases or CASES:
            runs = []
            for run in range(given.runs):
                trial = draw(given.data, name, given.learned, given.tested, run)
                runs.append((trial, compare(name, trial, run, peer, Path(scratch))))
            report(name, runs)


if __name__ == "__main__":
    main()
