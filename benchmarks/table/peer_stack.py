"""The off-the-shelf way to the same answer, for `peers`, which runs it.

It judges the photo that each line of standard input names, and prints how many seeds it found. It
is given every advantage: a threshold that suits this tray, one batch, and no check for strangers.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import torch
from plantcv import plantcv as pcv
from pytorch_grad_cam import GradCAMPlusPlus
from scipy import ndimage

from benchmarks.table.autograd import ChannelsFirst
from herbx_trainer.network.classifier import Classifier
from herbx_trainer.recipe import Recipe


def crops_of(path: Path, size_px: int) -> list[np.ndarray]:
    bgr, _, _ = pcv.readimage(str(path))
    mask = pcv.fill(pcv.threshold.otsu(pcv.rgb2gray_hsv(bgr, "s"), "light"), 500)
    labels, _ = pcv.create_labels(mask)
    crops = []
    for number, box in enumerate(ndimage.find_objects(labels), 1):
        seed = bgr[box] * (labels[box] == number)[..., None]
        spare = max(seed.shape[:2]) - np.array(seed.shape[:2])
        square = np.pad(seed, [*zip(spare // 2, spare - spare // 2, strict=True), (0, 0)])
        crops.append(cv2.resize(square, (size_px, size_px))[..., ::-1])
    return crops


def main(weights: Path) -> None:
    recipe = Recipe.load("fine-tuned")
    network = Classifier(recipe, 2, pretrained=False)
    network.load_state_dict(torch.load(weights, weights_only=True))
    explainer = GradCAMPlusPlus(ChannelsFirst(network).eval(), [network.trunk])
    for line in sys.stdin:
        crops = np.stack(crops_of(Path(line.strip()), recipe.input.size_px))
        heatmaps = explainer(torch.from_numpy(crops).permute(0, 3, 1, 2).float(), targets=None)
        explainer.outputs.softmax(dim=1)
        print(len(heatmaps), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
