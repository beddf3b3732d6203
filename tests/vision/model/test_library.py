import io

import numpy as np
import pytest
from PIL import Image

from herbx_base.errors import RefusedError
from herbx_protocol.encoder_part import encoder_part
from herbx_vision.model.bundle import Bundle
from herbx_vision.model.inference import Model
from tests.support.bundles import GREEN, HERBS, RED, colour_bundle, colour_library, tray
from tests.vision.archives import repacked


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Model.load(colour_library(), tmp_path_factory.mktemp("cache"))


def said(model, frame):
    found = model.inspect(frame).predictions
    return sorted((each.verdict, each.reason or each.label) for each in found)


def test_a_verdict_is_relative_to_the_claim_and_a_stranger_is_referred_under_any(model):
    frame = tray(2, 1, blues=1)
    stranger = [("refer", "unfamiliar")]
    assert said(model.claiming("red"), frame) == [
        *[("authentic", "red")] * 2,
        ("counterfeit", "green"),
        *stranger,
    ]
    assert said(model.claiming(" Green"), frame) == [
        ("authentic", "green"),
        *[("counterfeit", "red")] * 2,
        *stranger,
    ]


def test_a_library_gives_no_verdict_without_a_claim_that_it_knows(model, tmp_path):
    with pytest.raises(RefusedError) as unclaimed:
        model.inspect(tray(1, 0))
    with pytest.raises(RefusedError) as unknown:
        model.claiming("blue")
    with pytest.raises(RefusedError) as fake:
        Model.load(colour_library(authentic="red"), tmp_path).claiming("green")
    codes = [each.value.code for each in (unclaimed, unknown, fake)]
    assert codes == ["claim-needed", "claim-unknown", "claim-unknown"]


def test_a_lone_class_refers_everything_else(tmp_path):
    model = Model.load(colour_library(herbs={"red": RED}), tmp_path)
    assert said(model, tray(1, 1)) == [("authentic", "red"), ("refer", "unfamiliar")]


def test_a_prediction_stays_small_in_a_large_library(tmp_path):
    herbs = {f"blue {n}": (40, 40 + n, 200) for n in range(60)} | HERBS
    model = Model.load(colour_library(herbs=herbs), tmp_path).claiming("blue 0")
    [seed] = model.inspect(tray(1, 0)).predictions
    assert (seed.verdict, seed.label, len(seed.probabilities)) == ("counterfeit", "red", 6)
    assert "blue 0" in seed.probabilities


def test_a_pieces_neighbours_are_of_the_claim_and_of_its_rival(model):
    [cutout] = (claimed := model.claiming("red")).inspect(tray(0, 1)).cutouts
    found = {name: Image.open(io.BytesIO(jpegs[0])) for name, jpegs in claimed.neighbours(cutout)}
    assert list(found) == ["red", "green"]
    assert np.allclose([each.getpixel((9, 9)) for each in found.values()], [RED, GREEN], atol=4)


def test_libraries_with_one_encoder_start_alike_and_share_an_engine():
    one, other = colour_library(), colour_library(herbs={"red": RED}, seed=1)
    length = encoder_part(one.content).length
    assert one.content[:length] == other.content[:length]
    assert one.engine_key == other.engine_key != colour_library(ballast=400).engine_key
    assert (first := colour_bundle()).engine_key == first.sha256


def test_a_bundle_for_another_locator_is_refused(tmp_path):
    with pytest.raises(RefusedError) as refusal:
        Model.load(colour_bundle(locator="later"), tmp_path)
    assert refusal.value.code == "bundle-locator-unknown"


def test_heads_that_do_not_fit_the_classes_are_refused():
    smaller = colour_library(herbs={"red": RED}).library.to_bytes()
    content = repacked(colour_library().content, {"library.npz": smaller})
    with pytest.raises(RefusedError, match=r"library\.npz: head"):
        Bundle.from_bytes(content)
