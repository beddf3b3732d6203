"""What pistachio bundles make of held-back pistachios, and of things that they have never seen.

    python -m benchmarks.verdicts ../shared/data FILE.herbx...

Every photo goes from its file to verdicts as at a station, but is located once for all bundles.
"""

import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from herbx_protocol.verdicts import Prediction
from herbx_vision.evaluate.scoring import score
from herbx_vision.locate.locator import locate
from herbx_vision.model.bundle import Bundle
from herbx_vision.model.inference import Model
from herbx_vision.photo.files import find_photos
from herbx_vision.photo.quality import FrameRefusedError
from herbx_vision.photo.reading import read_photo


def judge(models: list[Model], folder: Path) -> list[list[tuple[str, Prediction]]]:
    """For each model, every object found that the frame's edge does not cut, with its folder."""
    judged: list[list[tuple[str, Prediction]]] = [[] for _ in models]
    for path in find_photos([folder]):
        frame = read_photo(path)
        found = [each for each in locate(frame) if each.doubt != "cut-off"]
        for model, results in zip(models, judged, strict=True):
            try:
                predictions = model.inspect(frame, found).predictions
            except FrameRefusedError as refusal:
                print(f"{path}: {refusal}")
                break
            results += [(path.parent.name, each) for each in predictions]
    return judged


def main(data: Path, bundles: list[Path], cache: Path) -> None:
    models = [Model.load(Bundle.open(path), cache) for path in bundles]
    figures: dict[str, list[float]] = defaultdict(list)
    for model, results in zip(models, judge(models, data / "pistachio/test"), strict=True):
        scores = score(model.manifest.classes, model.claim, *zip(*results, strict=True))
        for name in ("accuracy", "missed", "false_alarms", "referred"):
            figures[f"{len(results)} pistachios, {name}"].append(getattr(scores, name))
        strange = sum(each.reason == "unfamiliar" for _, each in results)
        figures[f"{len(results)} pistachios, unfamiliar"].append(strange / len(results))
    for folder in ("not-seeds", "coffee"):
        for results in judge(models, data / folder):
            passed = sum(each.verdict == "authentic" for _, each in results)
            figures[f"{len(results)} in {folder}, authentic"].append(passed / len(results))
    for name, shares in figures.items():
        spread = statistics.stdev(shares) if len(shares) > 1 else 0
        each = ", ".join(f"{share:.1%}" for share in shares)
        print(f"{name:36} {statistics.mean(shares):7.2%} ± {spread:.2%}  ({each})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), list(map(Path, sys.argv[2:])), Path(scratch))
