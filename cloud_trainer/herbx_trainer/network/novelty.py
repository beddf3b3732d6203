"""How far a crop is from the training seeds, so that a coin or a third species is referred.

A fine-tuned network forgets whatever does not separate its classes, so this uses a frozen one: the
Mahalanobis distance of its middle layers' means and spreads from those of augmented training seeds.
"""

import zlib

import numpy as np
import torch
from torch import Tensor, nn

from herbx_base.phrases import phrase
from herbx_base.progress import Progress
from herbx_protocol.manifest import Preprocessing
from herbx_trainer.data.augmentation import in_the_field
from herbx_trainer.data.seeds import Seeds
from herbx_trainer.network.classifier import Normalise
from herbx_trainer.network.trunks import Stages, timm_backbone
from herbx_trainer.recipe import NoveltyRecipe
from herbx_vision.model.inputs import to_input

REFERRED_SHARE = 0.05
"""Of true seeds through the harsh cameras of augmentation. An ordinary camera loses about 1%."""

_STRIDES = (4, 8, 16)
_SHRINKAGE = 0.5
_FOLDS = 5
_BATCH = 16


class Novelty(nn.Module):
    centre: Tensor
    whitening: Tensor

    def __init__(self, recipe: NoveltyRecipe) -> None:
        super().__init__()
        self.views = recipe.views
        backbone = timm_backbone(recipe.backbone)
        self.normalise = Normalise(backbone.pretrained_cfg["mean"], backbone.pretrained_cfg["std"])
        self.trunk = Stages(backbone, _STRIDES)
        self.register_buffer("centre", torch.empty(0))
        self.register_buffer("whitening", torch.empty(0))

    def describe(self, crops: Tensor) -> Tensor:
        moments = []
        for each in self.trunk(self.normalise(crops)):
            mean = each.mean(dim=(2, 3), keepdim=True)
            deviation = each - mean
            moments += [mean.flatten(1), (deviation * deviation).mean(dim=(2, 3)).sqrt()]
        return torch.cat(moments, dim=1)

    def forward(self, crops: Tensor) -> Tensor:
        return _distance(self.describe(crops), self.centre, self.whitening)


@torch.no_grad()
def fit_novelty(
    novelty: Novelty, preprocessing: Preprocessing, seeds: Seeds, seed: int, report: Progress
) -> float:
    """Teach it the seeds. Returns the distance beyond which a specimen is unfamiliar."""
    novelty.eval()
    rng = np.random.default_rng([seed, 2])
    picks = rng.choice(len(seeds), novelty.views, p=seeds.balanced_chances())
    described = []
    for start in range(0, len(picks), _BATCH):
        cutouts = [seeds.cutout(index) for index in picks[start : start + _BATCH]]
        # A quarter stay as they were photographed, which is what their own camera will send.
        cutouts[4:] = [in_the_field(each, preprocessing.size_px, rng) for each in cutouts[4:]]
        crops = np.stack([to_input(cutout, preprocessing) for cutout in cutouts])
        described.append(novelty.describe(torch.from_numpy(crops)))
        report(phrase("stage-familiar"), start + len(cutouts), len(picks))
    bank = torch.cat(described)
    novelty.centre, novelty.whitening = _fit_gaussian(bank)

    # Cross-fitted, so that every seed helps to set the limit and none is measured against itself.
    names = (seeds.examples[index].specimen for index in picks)
    folds = torch.tensor([zlib.crc32(name.encode()) % _FOLDS for name in names])
    unseen = [
        _distance(bank[folds == fold], *_fit_gaussian(bank[folds != fold]))
        for fold in range(_FOLDS)
    ]
    return torch.cat(unseen).quantile(1 - REFERRED_SHARE).item()


def _fit_gaussian(bank: Tensor) -> tuple[Tensor, Tensor]:
    centre, spread = bank.mean(dim=0), bank.std(dim=0) + 1e-3
    variances, axes = torch.linalg.eigh(torch.cov(((bank - centre) / spread).double().T))
    return centre, (axes / (variances + _SHRINKAGE).sqrt()).float() / spread[:, None]


def _distance(described: Tensor, centre: Tensor, whitening: Tensor) -> Tensor:
    whitened = (described - centre) @ whitening
    return (whitened * whitened).mean(dim=1).sqrt()
