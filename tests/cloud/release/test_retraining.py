import sys

from herbx_cloud.labelling.pool.freezing import freeze
from herbx_cloud.labelling.pool.importing import import_folder
from herbx_cloud.release.retraining import Retraining
from tests.support.bundles import colour_bundle
from tests.support.pools import class_folders
from tests.support.releases import add_version

FAILING_TRAINER = "import sys; print(sys.argv[2], file=open(sys.argv[1], 'a'), flush=True); exit(1)"


def test_enough_new_labels_start_one_run_even_if_it_fails(cloud, tmp_path):
    runs = tmp_path / "runs"
    retraining = Retraining(cloud, 3, [sys.executable, "-c", FAILING_TRAINER, str(runs)])
    runs.touch()

    def runs_with(photos):
        pool = import_folder(cloud.store, class_folders(tmp_path / "in", photos), "real", None).pool
        for _ in range(3):
            retraining.step()
            if retraining._child:
                retraining._child.wait()
        return pool, runs.read_text().split()

    pool, started = runs_with(photos=5)
    assert started == []
    lineage = colour_bundle().manifest.lineage.model_copy(update={"snapshot": freeze(pool).sha256})
    add_version(cloud.registry, colour_bundle(name="real", lineage=lineage))
    assert runs_with(photos=6)[1] == []
    assert runs_with(photos=7)[1] == ["--name=real"]
