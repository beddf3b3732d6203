import numpy as np
import pytest

from herbx_base.errors import UnavailableError
from herbx_base.progress import unwatched
from herbx_cloud.cloud import Cloud
from herbx_cloud.labelling.pool.freezing import freeze
from herbx_cloud.release.candidates import register_trained, train_candidate
from herbx_cloud.release.corrections import Doubts
from herbx_registry.registry import Registry
from herbx_trainer.plots import plots
from tests.support.bundles import RED, colour_library
from tests.support.releases import as_if_trained, fill_library
from tests.support.sources import quick_recipe, rendered_source


def test_training_outlives_a_failure_to_register_it(tmp_path, monkeypatch):
    def outage(*_, **__):
        raise UnavailableError("MLflow failed")

    monkeypatch.setattr(Registry, "register", outage)
    cloud, recipe = Cloud.open(tmp_path), quick_recipe(schedule={"min_steps": 1, "max_steps": 3})
    with pytest.raises(UnavailableError):
        train_candidate(cloud, rendered_source(), recipe, 0, lambda *_: None, {})
    assert len(list((cloud.folder / "checkpoints").iterdir())) == 1


def test_mlflow_gets_a_librarys_head_and_its_mistakes_with_their_file_names(tmp_path):
    from herbx_registry.versions.tracking import local_uri, mlflow

    cloud, bundle = Cloud.open(tmp_path / "home"), colour_library()
    trained = as_if_trained(cloud, freeze(fill_library(cloud, tmp_path / "photos", 1)), bundle)
    version = register_trained(cloud, trained, quick_recipe(), unwatched, {}).version
    doubts = Doubts.open(cloud.store.objects, version.sha256)
    assert doubts.found == {"mistakes": 1, "suspects": 3}
    assert {(each.truth, each.label) for each in doubts.mistakes} == {("red", "green")}

    client = mlflow.MlflowClient(*[local_uri(cloud.folder / "mlflow")] * 2)
    (saved := tmp_path / "saved").mkdir()
    client.download_artifacts(version.run_id, "", str(saved))
    page = (saved / "plots" / "mistakes.html").read_text()
    assert all(f"red{lot}/tray.jpg" in page for lot in range(4))
    inputs = {"crops": bundle.reference.inputs, "head": np.load(saved / "model" / "head.npy")}
    logits = mlflow.pyfunc.load_model(str(saved / "model")).predict(inputs)["logits"]
    np.testing.assert_allclose(logits, bundle.reference.outputs.logits, rtol=1e-4)


def test_one_class_or_sixty_are_plotted_and_no_test_pieces_are_not(tmp_path):
    cloud = Cloud.open(tmp_path / "home")
    snapshot = freeze(fill_library(cloud, tmp_path / "photos"))
    alone = colour_library(herbs={"red": RED}, authentic="red")
    trained = as_if_trained(cloud, snapshot, alone)
    assert set(plots(trained)) == {"confidence.png", "loss.png"}
    trained.predictions, trained.losses = [], []
    assert plots(trained) == {}
    trained.bundle = colour_library(herbs={f"herb {at}": (40, 40, 4 * at) for at in range(60)})
    assert set(plots(trained)) == {"confusion.png"}
