import gzip
from dataclasses import replace

import pytest

from herbx_base.errors import NewerFormatError, RefusedError
from herbx_protocol.verdicts import Box
from herbx_store.objects import FolderObjects
from herbx_store.packs import write_pack
from herbx_store.snapshots import Example, Snapshot


@pytest.fixture
def snapshot(tmp_path):
    objects = FolderObjects(tmp_path)
    examples = [
        Example(f"t-{n}", "산조인", "train", "lot:a", "t", None, True, Box(1, 2, 3, 4), place)
        for n, place in enumerate(write_pack(objects, [b"first", b"second"]))
    ]
    snapshot = Snapshot("herb", ("fake", "산조인"), "산조인", True, False, examples, objects)
    snapshot.save()
    return snapshot


def test_a_snapshot_is_reopened_whole_by_its_hash(snapshot):
    opened = Snapshot.open(snapshot.objects, snapshot.sha256)
    assert (opened.examples, opened.classes) == (snapshot.examples, snapshot.classes)
    assert [opened.crop(each) for each in opened.examples] == [b"first", b"second"]


@pytest.mark.parametrize(("authentic", "number"), [("산조인", 1), (None, 2)])
def test_only_a_library_needs_the_second_format(snapshot, tmp_path, authentic, number):
    (snapshot := replace(snapshot, authentic=authentic)).save()
    content = gzip.decompress((tmp_path / f"snapshots/{snapshot.sha256}.jsonl.gz").read_bytes())
    assert content.startswith(b'{"format": %d,' % number)
    assert Snapshot.open(snapshot.objects, snapshot.sha256).authentic == authentic


def test_the_hash_covers_labels_and_splits_but_not_places(snapshot):
    first, second = snapshot.examples

    def hash_with(**changes):
        return replace(snapshot, examples=[first._replace(**changes), second]).sha256

    assert hash_with(place=second.place) == snapshot.sha256
    assert len({snapshot.sha256, hash_with(label="fake"), hash_with(split="test")}) == 3


@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: gzip.compress(gzip.decompress(content).replace(b"train", b"test")),
        lambda content: content[:-20],
        lambda content: b"",
        lambda content: gzip.compress(b"{}"),
    ],
)
def test_a_changed_snapshot_is_refused(snapshot, tmp_path, spoil):
    (path,) = (tmp_path / "snapshots").iterdir()
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(RefusedError, match="damaged"):
        Snapshot.open(snapshot.objects, snapshot.sha256)


def test_a_later_releases_snapshot_is_not_called_damaged(snapshot, tmp_path):
    (path,) = (tmp_path / "snapshots").iterdir()
    path.write_bytes(gzip.compress(b'{"format": 3}\nanything'))
    with pytest.raises(NewerFormatError, match="upgrade"):
        Snapshot.open(snapshot.objects, snapshot.sha256)


@pytest.mark.parametrize("sha256", ["0" * 64, "../packs"])
def test_an_unknown_hash_is_refused(snapshot, sha256):
    with pytest.raises(RefusedError, match="no snapshot"):
        Snapshot.open(snapshot.objects, sha256)
