"""anomalib's PatchCore and PaDiM with their default settings, for `strangers`, which runs it.

Each line of standard input names an .npz file of `learned` and `tested` crops. The answer is a line
of JSON: for each method, the tested crops' scores and the time that they took.
"""

import json
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import NamedTuple

import numpy as np
import torch

SIZE_PX = 256
"""anomalib's default."""
_BATCH = 4


class Scored(NamedTuple):
    scores: list[float]
    """Higher for a stranger piece."""
    cpu_s: float
    wall_s: float


def timed(score: Callable[[Sequence], list[float]], pieces: Sequence) -> Scored:
    score(pieces[:1])  # A first call pays for setting up.
    cpu_s, wall_s = time.process_time(), time.perf_counter()
    scores = score(pieces)
    return Scored(scores, time.process_time() - cpu_s, time.perf_counter() - wall_s)


@torch.no_grad()
def fit_and_score(module: torch.nn.Module, learned: np.ndarray, tested: np.ndarray) -> Scored:
    """What anomalib's engine does with a module, without its data loaders and reports."""

    def answers(crops: np.ndarray) -> list:
        batches = torch.from_numpy(crops).permute(0, 3, 1, 2).split(_BATCH)
        return [module.model(module.pre_processor.transform(each / 255)) for each in batches]

    module.train()
    answers(learned)
    module.fit()
    module.eval()
    return timed(lambda crops: [e.item() for b in answers(crops) for e in b.pred_score], tested)


def main() -> None:
    from anomalib.models import Padim, Patchcore  # Only the peer's environment has it.

    torch.set_num_threads(1)
    for line in sys.stdin:
        with np.load(line.strip()) as job, redirect_stdout(sys.stderr):
            torch.manual_seed(int(job["run"]))
            np.random.seed(int(job["run"]))
            found = {
                name: fit_and_score(method(), job["learned"], job["tested"])
                for name, method in (("PaDiM", Padim), ("PatchCore", Patchcore))
            }
        print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
