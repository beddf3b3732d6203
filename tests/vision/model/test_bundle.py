import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from herbx_vision.model import bundle as bundles
from herbx_vision.model.bundle import Bundle, BundleError
from tests.support.bundles import colour_bundle, colour_library
from tests.vision.archives import members_of, repacked

GOOD = colour_bundle()


def manifest(**changes):
    return {"manifest.json": json.dumps(GOOD.manifest.model_dump(mode="json") | changes)}


def pickled():
    np.savez(arrays := io.BytesIO(), crops=np.array([{}], object))
    return {"reference.npz": arrays.getvalue()}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (manifest(format=3, classes="unreadable"), "format 3 is newer"),
        (manifest(authentic="purple"), "'purple' is not in"),
        (manifest(classes=["red", "green", "blue"]), "not for the manifest's 3 classes"),
        (manifest(preprocessing={"size_px": 64}), "at 64 px"),
        ({"../escape": "x"}, "escape"),
        ({"manifest.json": "[" * 100_000}, "damaged"),
        (pickled(), "allow_pickle=False"),
    ],
    ids=["newer", "wrong class", "more classes", "other size", "extra member", "nested", "pickle"],
)
def test_a_wrong_bundle_is_refused_with_its_cause(changes, cause):
    with pytest.raises(BundleError, match=cause):
        Bundle.from_bytes(repacked(GOOD.content, changes))


@pytest.mark.parametrize("shape", [(10**13,), (10**30,), (0, 10**15), (2**32, 2**32), (10**8,)])
def test_every_array_that_declares_a_huge_shape_is_refused_unread(shape):
    header, bundle = io.BytesIO(), colour_library().content
    declared = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, declared)
    for member in ("reference.npz", "library.npz"):
        arrays = members_of(bundle)[member]
        for name in members_of(arrays):
            changed = {member: repacked(arrays, {name: header.getvalue()})}
            with pytest.raises(BundleError, match="declares a shape"):
                Bundle.from_bytes(repacked(bundle, changed))


def test_fields_from_a_later_release_are_ignored():
    assert Bundle.from_bytes(repacked(GOOD.content, manifest(later=1))).manifest == GOOD.manifest


def test_an_archive_that_unpacks_too_large_is_refused_unread(monkeypatch):
    monkeypatch.setattr(bundles, "MAX_BUNDLE_BYTES", 1000)
    with pytest.raises(BundleError, match="unpacks to over"):
        Bundle.from_bytes(GOOD.content)


@given(st.integers(0, len(GOOD.content) - 1), st.integers(1, 255))
def test_a_changed_byte_is_refused_or_changes_nothing(at, mask):
    content = bytearray(GOOD.content)
    content[at] ^= mask
    try:
        opened = Bundle.from_bytes(bytes(content))
    except BundleError:
        return
    assert (opened.manifest, opened.graph) == (GOOD.manifest, GOOD.graph)


def test_a_file_that_is_no_bundle_is_named(tmp_path):
    (tmp_path / "photo.herbx").write_text("hello")
    with pytest.raises(BundleError, match=r"photo\.herbx: not a Herb-X bundle"):
        Bundle.open(tmp_path / "photo.herbx")
