import numpy as np
import pytest

from herbx_protocol.verdicts import Box
from herbx_store.snapshots import Example
from herbx_trainer.fit.thresholds import calibrate, set_aside
from herbx_vision.model.verdicts import softmax


def simulated(rng, seeds, separation, overconfidence=1):
    """Two unit Gaussians, whose true log odds are known."""
    targets = np.arange(2 * seeds) % 2
    evidence = rng.normal(separation * (0.5 - targets)) * separation * overconfidence
    return np.float32(np.column_stack([evidence, 0 * evidence])), targets


def test_temperature_undoes_overconfidence():
    logits, targets = simulated(np.random.default_rng(0), 5000, 3, overconfidence=4)
    assert calibrate(logits, targets, [5000, 5000], 0).temperature == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize("separation", [1, 2.5, 4])
def test_thresholds_from_fifty_seeds_keep_errors_low_on_fresh_ones(separation):
    rng, missed, false_alarms = np.random.default_rng(0), [], []
    fresh, truth = simulated(rng, 20_000, separation)
    for _ in range(40):
        thresholds = calibrate(*simulated(rng, 50, separation), [50, 50], 0)
        belief = softmax(fresh, thresholds.temperature)[:, 0]
        missed.append(np.mean(belief[truth == 1] > thresholds.authentic))
        false_alarms.append(np.mean(1 - belief[truth == 0] > thresholds.counterfeit))
    assert np.mean(missed) < 0.02
    assert np.mean(false_alarms) < 0.025


def examples(lots, unbiased=True):
    return [
        Example(
            f"{label}{n}",
            label,
            "train",
            f"{label}-{n % lots}",
            f"{label}/{n % 40}",
            None,
            unbiased,
            Box(0, 0, 1, 1),
            None,
        )
        for label in "ab"
        for n in range(200)
    ]


@pytest.mark.parametrize(("lots", "unit"), [(10, "group"), (2, "photo_group")])
def test_calibration_takes_whole_lots_or_else_whole_photos(lots, unit):
    learning, calibrating = set_aside(examples(lots), seed=0)
    assert not {getattr(e, unit) for e in learning} & {getattr(e, unit) for e in calibrating}
    assert len(learning) + len(calibrating) == 400
    assert all(20 <= sum(e.label == label for e in calibrating) <= 42 for label in "ab")


def test_seeds_picked_for_being_hard_never_calibrate():
    assert set_aside(examples(10, unbiased=False), seed=0)[1] == []


@pytest.mark.parametrize("seed", range(10))
def test_a_mixed_lot_that_holds_a_whole_rare_class_is_left_to_learn_from(seed):
    common = [each for each in examples(10) if each.label == "a"]
    rare = [each._replace(group="a-0") for each in examples(10) if each.label == "b"][:18]
    learning, calibrating = set_aside(common + rare, seed)
    assert {each.label for each in calibrating} == {"a", "b"}
    assert sum(each.label == "b" for each in learning) >= 9
