"""One small study, killed and resumed on local processes, then run again on Dask."""

import csv
import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import psutil
import pytest
from distributed import LocalCluster
from PIL import Image
from typer.testing import CliRunner

from herbx.cli.main import app
from herbx_vision.synthetic.seeds import render_seed_tray
from tests.support.pools import put_photo
from tests.support.services import wait_for

REAL, FAKE = "산조인", "=<b>$fake$"
RECIPE = """
input = {{ size_px = 64 }}
network = {{ backbone = "five-block", width = 0.0625 }}
loss = {{ kind = "{}" }}
schedule = {{ learning_rate = 3e-3, epochs = 4, batch = 16 }}
"""


STUDY = ["study", "in", "--authentic", REAL, "--json", "--external", "out", "--preset", "plan.toml"]


def start(root, *options):
    command = [sys.executable, "-m", "herbx", *STUDY, *options]
    environment = os.environ | {"HERBX_HOME": str(root / "home")}
    return subprocess.Popen(
        command, cwd=root, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def finish(root, *options):
    process = start(root, *options)
    out, errors = process.communicate()
    assert process.returncode == 0, errors.decode()
    return json.loads(out), errors.decode()


def run_here(root, *options):
    """As `finish`, but in this process, which has imported torch already."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        patch.setenv("HERBX_HOME", str(root / "home"))
        result = CliRunner().invoke(app, [*STUDY, *options], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout), result.stderr


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    for folder, lots in (("in", range(4)), ("out", [4])):
        for kind, name in (("ridged", REAL), ("scaly", FAKE)):
            for lot in lots:
                tray = Image.fromarray(render_seed_tray(rng, kind, 6, lot))
                put_photo(root / folder / name / f"{kind}-{lot}" / "0.jpg", tray)
    (root / "in" / "SYNTHETIC").touch()
    for loss in ("focal", "cross-entropy"):
        (root / f"{loss}.toml").write_text(RECIPE.format(loss))
    (root / "plan.toml").write_text('recipes = ["cross-entropy.toml", "focal.toml"]\nseeds = 2')

    with start(root, "--jobs", "1") as driver:
        try:
            wait_for(lambda: driver.poll() is not None or any(root.glob("study/*/*/*.herbx")), 300)
            workers = psutil.Process(driver.pid).children()
        finally:
            driver.kill()
    wait_for(lambda: all(map(ended, workers)))
    before = {path: path.read_bytes() for path in root.glob("study/runs/*/bundle.herbx")}
    return root, before, *finish(root, "--jobs", "1")


def test_a_killed_study_keeps_its_runs_and_logs_each_once(resumed):
    root, before, result, errors = resumed
    assert 0 < len(before) < len(result["runs"]) == 4
    assert f"{4 - len(before)} of 4 runs to train" in errors
    assert all(path.read_bytes() == content for path, content in before.items())
    with closing(sqlite3.connect(root / "home/cloud/mlflow/mlflow.db")) as mlflow:
        query = "SELECT value FROM metrics WHERE key = 'internal accuracy'"
        logged = [value for (value,) in mlflow.execute(query)]
    internal = [row["accuracy_percent"] for row in result["summary"][:2]]
    assert len(logged) == 4
    assert 100 * np.mean(logged) == pytest.approx(np.mean(internal))


def test_the_estimate_for_more_seeds_leaves_out_finished_runs(resumed):
    root, *_ = resumed
    more, _ = run_here(root, "--estimate", "--seeds", "3", "--jobs", "1")
    assert (more["runs"], more["to_train"]) == (6, 2)
    assert more["estimate_s"] > 0


def test_two_dask_workers_elsewhere_give_the_same_tables(resumed, tmp_path, monkeypatch):
    root, _, local, _ = resumed
    monkeypatch.chdir(tmp_path)  # The study's paths are relative, so the workers can open none.
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=None,
    ) as cluster:
        remote, errors = run_here(root, "--dask", cluster.scheduler_address, "--out", "remote")
    assert "4 of 4 runs to train, 2 at a time" in errors
    assert not list(tmp_path.iterdir())
    assert remote["summary"] == local["summary"]
    tables = [path for path in root.glob("study/tables/*.csv") if path.stem != "cost"]
    assert len(tables) == 12
    for path in tables:
        assert (root / "remote/tables" / path.name).read_bytes() == path.read_bytes()


def test_the_report_is_whole_and_users_text_stays_text(resumed):
    root, _, result, _ = resumed
    page = (root / result["report"]).read_text("utf-8")
    assert FAKE not in page
    for words in ("=&lt;b&gt;$fake$", "Synthetic seeds", "simulated camera at 120%", "LIME"):
        assert words in page
    assert all(source.startswith("data:") for source in re.findall('src="([^"]*)', page))
    linked = {root / "study" / name for name in re.findall('href="([^"]*)', page)}
    assert linked == set(root.glob("study/tables/*"))

    path = (root / result["runs"][0]["bundle"]).with_name("predictions.csv")
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    assert len(rows) == 5 * 12
    assert {row["class"] for row in rows} == {REAL, f"'{FAKE}"}
