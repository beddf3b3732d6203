import math

import pytest
import torch

from herbx_base.errors import RefusedError
from herbx_trainer.fit.losses import build_loss
from herbx_trainer.recipe import LossRecipe

# The true class has probability 0.9 for the authentic seed and 0.4 for the counterfeit.
LOGITS = torch.tensor([[0.9, 0.1], [0.6, 0.4]]).log()
TARGETS = torch.tensor([0, 1])


def loss(authentic="real", counts=(10, 10), **recipe):
    return build_loss(LossRecipe(**recipe), ("real", "fake"), authentic, counts)


def test_focal_loss_is_the_formula_with_alpha_on_the_counterfeit():
    # (0.75 × 0.1² × 0.105361 + 0.25 × 0.6² × 0.916291) / 2
    assert loss(kind="focal", alpha=0.25)(LOGITS, TARGETS).item() == pytest.approx(0.0416282)


def test_alpha_follows_the_authentic_class_not_its_place():
    # (0.25 × 0.1² × 0.105361 + 0.75 × 0.6² × 0.916291) / 2
    swapped = loss("fake", kind="focal", alpha=0.25)
    assert swapped(LOGITS, TARGETS).item() == pytest.approx(0.1238310)


def test_focal_loss_without_focus_is_cross_entropy():
    expected = -(math.log(0.9) + math.log(0.4)) / 2
    assert loss(kind="focal", gamma=0)(LOGITS, TARGETS).item() == pytest.approx(expected)
    assert loss(kind="cross-entropy")(LOGITS, TARGETS).item() == pytest.approx(expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_certainty_gives_finite_gradients_below_gamma_one(dtype):
    logits = torch.tensor([[200.0, -200.0], [200.0, -200.0]], dtype=dtype, requires_grad=True)
    loss(kind="focal", gamma=0.5)(logits, TARGETS).backward()
    assert logits.grad.tolist() == [[0, 0], [0.5, -0.5]]


def test_class_balanced_loss_weighs_by_effective_numbers():
    # With β = 0.5, one seed counts 1 and two count 1.5, so the weights are 1.2 and 0.8.
    balanced = loss(counts=(1, 2), kind="class-balanced", beta=0.5)
    expected = -(1.2 * math.log(0.9) + 0.8 * math.log(0.4)) / 2
    assert balanced(LOGITS, TARGETS).item() == pytest.approx(expected)


def test_label_smoothing_spreads_a_tenth():
    expected = -(0.95 * math.log(0.9 * 0.4) + 0.05 * math.log(0.1 * 0.6)) / 2
    assert loss(kind="label-smoothing")(LOGITS, TARGETS).item() == pytest.approx(expected)


def test_alpha_by_class_must_name_the_classes_however_they_are_typed():
    typed = loss(kind="focal", alpha={"Fake ": 0.25, "REAL": 0.75})
    assert typed(LOGITS, TARGETS).item() == pytest.approx(0.0416282)
    with pytest.raises(RefusedError, match="alpha weighs"):
        loss(kind="focal", alpha={"real": 1, "faek": 2})
