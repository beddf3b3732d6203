import pytest

from herbx_base.errors import UnavailableError
from herbx_cloud.cloud import Cloud
from herbx_cloud.release.candidates import train_candidate
from herbx_registry.registry import Registry
from tests.support.sources import quick_recipe, rendered_source


def test_training_outlives_a_failure_to_register_it(tmp_path, monkeypatch):
    def outage(*_, **__):
        raise UnavailableError("MLflow failed")

    monkeypatch.setattr(Registry, "register", outage)
    cloud, recipe = Cloud.open(tmp_path), quick_recipe(schedule={"min_steps": 1, "max_steps": 3})
    with pytest.raises(UnavailableError):
        train_candidate(cloud, rendered_source(), recipe, 0, lambda *_: None, {})
    assert len(list((cloud.folder / "checkpoints").iterdir())) == 1
