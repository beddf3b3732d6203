"""An update that keeps the encoder neither downloads it again nor builds an engine."""

import pytest
from typer.testing import CliRunner

from herbx.cli.main import app
from herbx_base.errors import RefusedError
from herbx_cloud.fleet.devices import record_statuses
from herbx_cloud.release import rollouts
from herbx_cloud.release.progress import progress as progress_of
from herbx_edge.updates import updater
from herbx_protocol.encoder_part import encoder_part
from herbx_protocol.plan import TARGETS_ROUTE, ReleaseStatus, bundle_target
from herbx_protocol.status import DeviceStatus
from herbx_registry.rollout.health import Limits
from herbx_vision.backends import engines
from tests.support.bundles import colour_bundle, colour_library
from tests.support.cloud import PASSPHRASE
from tests.support.gpu import faked_gpu
from tests.support.releases import approved
from tests.support.services import wait_for

V1, V2, V3 = (colour_library("red", seed=seed, ballast=3_000_000) for seed in (1, 2, 3))
OTHER_ENCODER = colour_library("red", ballast=2_000_000)
ENCODER_BYTES = encoder_part(V1.content).length


@pytest.fixture
def served(fleet):
    """The length of each bundle's body that the cloud sent."""
    lengths = []

    def note(response):
        if "/bundles/" in response.url.path and response.is_success:
            lengths.append(int(response.headers["content-length"]))

    fleet.http.event_hooks = {"response": [note]}
    return lengths


@pytest.fixture
def builds(monkeypatch):
    made, run = [], engines._run_builder

    def counted(arguments, *rest):
        made.extend(path for path in arguments if "/engines/" in path)
        return run(arguments, *rest)

    monkeypatch.setattr(engines, "_run_builder", counted)
    with faked_gpu(monkeypatch):
        yield made


def reach_the_gpu(station):
    wait_for(lambda: station.models.serving()["red"].model.backend == "tensorrt")


def engine_keys(station):
    return {path.name[:64] for path in station.folder.glob("engines/*")}


def test_the_encoder_is_fetched_and_built_once_and_kept_while_needed(fleet, served, builds):
    station = fleet.station()
    for number, bundle in enumerate((V1, V2, V3), 1):
        fleet.release(bundle)
        station.update_to(number)
        reach_the_gpu(station)
    wait_for(lambda: not station.models.slots.path(V1.sha256).exists())
    station.restart()
    reach_the_gpu(station)
    assert served == [len(V1.content), *(len(v.content) - ENCODER_BYTES for v in (V2, V3))]
    assert sum(served[1:]) < len(V1.content) / 100
    assert len(builds) == 1

    fleet.release(OTHER_ENCODER)
    station.update_to(4)
    reach_the_gpu(station)
    assert (served[3:], len(builds)) == ([len(OTHER_ENCODER.content)], 2)
    assert engine_keys(station) == {V1.engine_key, OTHER_ENCODER.engine_key}
    fleet.registry.recall([v.sha256 for v in (V1, V2, V3)], "operator", "wrong", PASSPHRASE)
    station.updater.check()
    wait_for(lambda: engine_keys(station) == {OTHER_ENCODER.engine_key})


@pytest.mark.parametrize("damaged", ["held bundle", "partial file"])
def test_a_damaged_copy_of_the_encoder_costs_only_a_whole_download(fleet, served, damaged):
    station = fleet.station()
    fleet.release(V1)
    station.update_to(1)
    fleet.release(V2)
    station.models.follow = lambda *plan, follow=station.models.follow: (follow(*plan), damage())

    def damage():
        path = station.models.slots.path
        held = damaged == "held bundle"
        target = path(V1.sha256) if held else path(V2.sha256).with_suffix(".partial")
        target.write_bytes(bytes(ENCODER_BYTES))

    station.update_to(2)
    assert served[-1] == len(V2.content)
    assert station.models.slots.path(V2.sha256).read_bytes() == V2.content


def test_an_attached_engine_serves_every_version_with_its_encoder(fleet, builds, monkeypatch):
    first = fleet.station()
    fleet.release(V1)
    first.update_to(1)
    reach_the_gpu(first)
    [engine] = first.folder.glob("engines/*")
    monkeypatch.setenv("HERBX_APPROVAL_PASSPHRASE", PASSPHRASE)
    attached = CliRunner().invoke(app, ["model", "attach", str(engine)], catch_exceptions=False)
    assert attached.exit_code == 0
    fleet.release(V2)
    fleet.registry.recall([V1.sha256], "operator", "wrong", PASSPHRASE)

    second = fleet.station()
    second.update_to(2)
    reach_the_gpu(second)
    assert (engine_keys(second), len(builds)) == ({V2.engine_key}, 1)
    fleet.registry.recall([V2.sha256], "operator", "wrong", PASSPHRASE)
    assert fleet.registry.published().repository.targets.targets == {}


def test_a_station_of_the_first_release_is_never_sent_a_library(fleet, served, monkeypatch):
    def as_released(station):
        status = DeviceStatus(agent_version="0", releases=ReleaseStatus(bundle_format=1))
        record_statuses(fleet.cloud.store, {station.id: status.model_dump_json().encode()})
        return station

    def too_old():
        return pytest.raises(RefusedError, match="cannot read bundle format 2")

    monkeypatch.setattr(updater, "FORMAT_HEADER", "Unknown-To-The-Cloud")
    old, cloud = as_released(fleet.station()), fleet.cloud
    first, library = fleet.release(colour_bundle()), approved(fleet.registry, V1)
    old.update_to(1)
    with too_old():
        rollouts.start(cloud, library, [], Limits(), "operator")
    with too_old():
        rollouts.pin(cloud, library, old.id, "operator")
    rollouts.pin(cloud, first, old.id, "operator")
    rollouts.start(cloud, library, [], Limits(), "operator")
    with too_old():
        rollouts.unpin(cloud, "red", old.id, "operator")

    late = as_released(fleet.station())
    with pytest.raises(RefusedError, match="406"):
        late.updater.check()
    assert fleet.http.get(TARGETS_ROUTE + bundle_target(V1.sha256)).status_code == 406
    assert len(served) == 1
    [progress] = progress_of(cloud)
    troubles = {each.device: each.trouble for each in progress.stations}
    assert troubles[old.id] is None
    assert "cannot read bundle format 2, so it is not sent" in str(troubles[late.id])
