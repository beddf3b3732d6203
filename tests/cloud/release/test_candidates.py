import cv2
import numpy as np
import pytest

from herbx_base.errors import UnavailableError
from herbx_base.progress import unwatched
from herbx_cloud.cloud import Cloud
from herbx_cloud.labelling.pool.freezing import freeze
from herbx_cloud.labelling.pool.importing import import_folder
from herbx_cloud.release.assessment import assess
from herbx_cloud.release.candidates import register_trained, train_candidate
from herbx_cloud.release.corrections import Doubts
from herbx_registry.registry import Registry
from herbx_trainer.plots import plots
from tests.support.agents import jpeg
from tests.support.bundles import GREEN, RED, colour_library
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
    inputs = {"crops": bundle.self_test.inputs, "head": np.load(saved / "model" / "head.npy")}
    logits = mlflow.pyfunc.load_model(str(saved / "model")).predict(inputs)["logits"]
    np.testing.assert_allclose(logits, bundle.self_test.outputs.logits, rtol=1e-4)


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


def test_a_cloth_of_its_own_is_named_with_one_photo_a_class_and_nothing_to_test_on(tmp_path):
    for name, colour, cloth in (("red", RED, (60, 80, 200)), ("green", GREEN, (235, 225, 225))):
        photo = np.full((240, 320, 3), cloth, np.uint8)
        cv2.ellipse(photo, (160, 120), (36, 26), 0, 0, 360, colour, -1)
        (folder := tmp_path / "photos" / name).mkdir(parents=True)
        (folder / "tray.jpg").write_bytes(jpeg(photo))
    cloud = Cloud.open(tmp_path / "home")
    snapshot = freeze(import_folder(cloud.store, tmp_path / "photos", None, "herbs").pool)
    trained = as_if_trained(cloud, snapshot, colour_library())
    candidate = register_trained(cloud, trained, quick_recipe(), unwatched, {})
    assert candidate.audit is None
    assert "green, red can be told by the backdrop alone" in str(*candidate.confounds)
    assert assess(cloud, candidate.version).gates[-1].details == candidate.confounds
    assert candidate.version.metrics["audit_confounds"] == 1
