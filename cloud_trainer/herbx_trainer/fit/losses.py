"""The losses of the focal-loss paper. Each takes logits (n, classes) and targets (n,)."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from herbx_base.errors import RefusedError
from herbx_protocol.lots import folded
from herbx_trainer.recipe import LossRecipe

Loss = Callable[[Tensor, Tensor], Tensor]


def focal_loss(logits: Tensor, targets: Tensor, alpha: Tensor, gamma: float) -> Tensor:
    """The mean of −α_t (1 − p_t)^γ log p_t."""
    log_pt = logits.float().log_softmax(dim=1).gather(1, targets[:, None])[:, 0]
    # Below γ = 1 the power's slope is infinite at p_t = 1.
    miss = (-log_pt.expm1()).clamp_min(1e-12)
    return (-alpha.to(logits.device)[targets] * miss**gamma * log_pt).mean()


def class_balanced_loss(logits: Tensor, targets: Tensor, counts: Tensor, beta: float) -> Tensor:
    """Cross-entropy weighted by (1 − β) / (1 − β^n), with the weights averaging one."""
    weights = (1 - beta) / (1 - beta ** counts.double())
    return focal_loss(logits, targets, (weights / weights.mean()).float(), gamma=0)


def build_loss(
    recipe: LossRecipe, classes: Sequence[str], authentic: str | None, counts: Sequence[int]
) -> Loss:
    match recipe.kind:
        case "focal":
            alpha = torch.tensor(_alpha_by_class(recipe, classes, authentic))
            return partial(focal_loss, alpha=alpha, gamma=recipe.gamma)
        case "class-balanced":
            return partial(class_balanced_loss, counts=torch.tensor(counts), beta=recipe.beta)
        case "label-smoothing":
            return partial(functional.cross_entropy, label_smoothing=recipe.smoothing)
        case "cross-entropy":
            return functional.cross_entropy


def _alpha_by_class(
    recipe: LossRecipe, classes: Sequence[str], authentic: str | None
) -> list[float]:
    alpha = recipe.alpha
    if alpha is None:
        return [1.0] * len(classes)
    if not isinstance(alpha, dict):
        return [1 - alpha if name == authentic else alpha for name in classes]
    if sorted(map(folded, alpha)) != sorted(map(folded, classes)):
        raise RefusedError("recipe-alpha-classes", weighed=list(alpha), classes=classes)
    weights = {folded(name): weight for name, weight in alpha.items()}
    return [weights[folded(name)] for name in classes]
