"""A damaged small file stops no inspection, and a second damage later does not either."""

from contextlib import closing

import pytest

from herbx_edge.updates.serving import Models
from herbx_edge.updates.slots import Slots
from herbx_protocol.plan import Approval
from tests.edge.calls import LOT
from tests.support.bundles import colour_bundle
from tests.support.releases import install
from tests.support.services import wait_for


@pytest.mark.parametrize("name", ["identity/identity.json", "pins.json"])
def test_a_file_that_nobody_else_holds_is_made_again_from_its_spare(home, pins, start, name):
    (home / f"{name}.spare").unlink(missing_ok=True)  # As the first release left it.
    start()
    start.stop()
    whole = (home / name).read_bytes()
    (home / name).write_bytes(bytes(len(whole)))
    api = start()
    assert api.post("/lots", json=LOT).is_success
    assert (home / name).read_bytes() == whole
    assert (kept := home / f"{name}.damaged").read_bytes() == bytes(len(whole))
    assert [str(kept) in each for each in api.get("/status").json()["warnings"]] == [True]


def test_either_copy_of_the_models_state_is_made_again(tmp_path):
    install(tmp_path, colour_bundle())
    for name in ("state.json", "state.copy.json"):
        (tmp_path / name).write_bytes(b"")
        with closing(Models(tmp_path, threads=1)) as models:
            assert list(models.serving()) == ["red"]
        assert (tmp_path / name).read_bytes()


def test_a_damaged_model_that_a_recall_falls_back_on_is_asked_for_at_once(tmp_path):
    first, second = (install(tmp_path, colour_bundle(seed=n), n + 1) for n in range(2))
    Slots(tmp_path).path(first.sha256).write_bytes(b"")
    with closing(Models(tmp_path, threads=1)) as models:
        asked = []
        models.on_bundle_lost = lambda: asked.append(True)
        models.approve([Approval(**dict(first))], [second.sha256])
        wait_for(lambda: asked)
