import pytest

from herbx_base.errors import RefusedError
from herbx_cloud.release import rollouts
from herbx_cloud.release.assessment import assess
from herbx_cloud.release.importing import import_bundle
from herbx_cloud.release.retraining import Retraining
from herbx_lots.measurement import judge_of
from herbx_registry.registry import Registry
from herbx_registry.rollout.health import Limits
from herbx_registry.signing.repository import approvals
from herbx_vision.model.bundle import Bundle
from tests.support.bundles import GREEN, RED, YELLOW, colour_bundle, colour_library
from tests.support.cloud import PASSPHRASE
from tests.support.commands import herbx
from tests.support.releases import add_version, fill_library


@pytest.fixture
def fleet(fleet, monkeypatch):
    def register(self, content, *_, **__):
        return add_version(self, Bundle.from_bytes(content))

    monkeypatch.setattr(Registry, "register", register)
    monkeypatch.setenv("HERBX_APPROVAL_PASSPHRASE", PASSPHRASE)
    return fleet


def test_an_import_passes_the_gates_and_reaches_a_station_with_our_figures(fleet, tmp_path):
    fill_library(fleet.cloud, tmp_path / "photos")
    foreign, file = colour_library("theirs", sources=["a/camera"]), tmp_path / "theirs.herbx"
    file.write_bytes(foreign.content)
    assert "Imported herbs v1" in herbx("model", "import", file, "--name", "Herbs")
    assert "herbs v1 (synthetic) already" in herbx("model", "import", file, "--name", "herbs")
    assert [each.state for each in fleet.registry.versions()] == ["registered"]
    Retraining(fleet.cloud, 1, ["false"]).step()  # Its snapshot is not one of ours.

    assert "3 measured, 0 screening only" in herbx("model", "approve", "herbs", 1)
    herbx("rollout", "start", "herbs", 1)
    station = fleet.station()
    station.update_to(1, "herbs")
    manifest = station.models.serving()["herbs"].model.manifest
    claim = manifest.claim("red")
    assert (claim.counts.of_authentic.total, claim.counts.of_counterfeit.total) == (20, 40)
    assert (claim.screening, claim.by_source, claim.unseen) == (False, {}, {})
    assert (manifest.held_out.specimens, manifest.lineage.imported_from) == (60, foreign.sha256)

    herbx("model", "recall", "herbs", 1, "--reason", "a drill")
    with pytest.raises(RefusedError, match="recalled"):
        import_bundle(fleet.cloud, foreign, "another name")


def test_a_bundle_that_boasts_of_no_misses_shows_them_here_and_is_blocked(fleet, tmp_path):
    fill_library(fleet.cloud, tmp_path)
    liar = colour_library(herbs={"red": YELLOW, "green": GREEN, "yellow": RED})
    version = import_bundle(fleet.cloud, liar).version
    assert (liar.manifest.held_out.missed, version.manifest.held_out.missed) == (0, 1)
    with pytest.raises(RefusedError, match="blocked"):
        herbx("model", "approve", "herbs", 1)


@pytest.mark.parametrize("make", [colour_library, colour_bundle])
def test_with_no_test_data_an_import_is_screening_only_until_it_is_imported_with_some(
    fleet, tmp_path, make
):
    foreign, registry = make("herbs"), fleet.registry
    version = import_bundle(fleet.cloud, foreign).version
    registry.approve(version, assess(fleet.cloud, version).gates, "operator", PASSPHRASE)
    assert "red" in registry.ledger()[-1].details["screening"]
    assert approvals(registry.published().repository.targets)[version.sha256].bundle_format == 2
    rollouts.start(fleet.cloud, registry.version("herbs"), [], Limits(), "operator")
    station = fleet.station()
    station.update_to(1, "herbs")
    served = station.models.serving()["herbs"].claiming("red")
    judge = judge_of(served.ref, served.model.manifest, None)
    assert (judge.screening, judge.bundle_rates.of_authentic.total) == (True, 0)

    fill_library(fleet.cloud, tmp_path)
    again = import_bundle(fleet.cloud, foreign).version
    assert (again.number, again.manifest.claim("red").screening) == (2, False)
    assert import_bundle(fleet.cloud, Bundle.from_bytes(registry.bundle(again))) == (again, False)
