import gc
import hashlib
import os
import time
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.browser import close_browser
from tests.support.needs import NoRealPhotos

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    HERBX_LANGUAGE="en",
    HF_HUB_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    ORT_DISABLE_TELEMETRY="1",
)
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # Torch's threads crawl when they share a core.

hashlib.scrypt = cache(hashlib.scrypt)  # It is slow on purpose, and tests repeat their secrets.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail on a skip for a missing program")
    parser.addoption("--deployed", action="store_true", help="see tests/cloud/conftest.py")
    parser.addoption("--screenshots", type=Path, help="a folder for pictures of the console")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait for a server or a browser."""
    return len(os.sched_getaffinity(0)) + 1 if hasattr(os, "sched_getaffinity") else None


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk all that was imported.


def pytest_sessionfinish():
    gc.unfreeze()


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--deployed"):
        items[:] = [each for each in items if not each.get_closest_marker("deployed")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    excused = item.get_closest_marker("gpu") or (
        call.excinfo and call.excinfo.errisinstance(NoRealPhotos)
    )
    if report.skipped and item.config.getoption("--no-skips") and not excused:
        report.outcome = "failed"
        report.longrepr = f"only tests of a GPU or of real photos may skip here: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def herbx_home(tmp_path_factory, monkeypatch):
    """No test touches the user's own home."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HERBX_HOME", str(home))
    return home


@pytest.fixture(autouse=True, scope="module")
def one_browser_a_file():
    yield
    close_browser()


@pytest.fixture
def gpu(monkeypatch):
    from tests.support.gpu import faked_gpu  # Not before the settings above.

    with faked_gpu(monkeypatch) as fake:
        yield fake


@pytest.fixture
def in_seoul():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "KST-9")
        time.tzset()
        yield
    time.tzset()
