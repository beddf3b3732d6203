"""Run as a program, this file updates one copy of a station for each step, and kills it there."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx2

from herbx_base.phrases import phrase
from herbx_edge.updates.serving import Models
from herbx_edge.updates.updater import Updater
from tests.support.bundles import colour_bundle, tray
from tests.support.releases import Fleet
from tests.support.services import wait_for


def test_killed_at_every_step_of_an_update_it_comes_back_with_the_old_model_or_the_new(tmp_path):
    with Fleet(tmp_path) as fleet:
        station = fleet.station()
        for number in (1, 2):
            fleet.release(colour_bundle(seed=number))
            station.update_to(number)
        station.models.close()
        fleet.release(colour_bundle(seed=3))
        (tmp_path / "root.json").write_bytes(station.identity.tuf_root)
        command = [sys.executable, "-m", __name__, fleet.url, station.folder]
        subprocess.run(command, check=True, cwd=Path(__file__).parents[3])

        came_back_with = []
        for station.folder in sorted(tmp_path.glob("killed-*")):
            station.start()
            came_back_with.append(station.version())
            assert len(station.inspect(tray(2, 1)).predictions) == 3
            station.update_to(3)
            assert station.models.status().failures == ()
            station.models.close()
    assert len(came_back_with) > 30
    assert set(came_back_with) == {2, 3}


def update_and_die(http, folder, at_step):
    """A step is any call that changes or flushes the disk."""
    steps = itertools.count()

    def step():
        if next(steps) == at_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def audit(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event in ("os.rename", "os.remove", "os.symlink"):
            step()

    models = Models(folder, threads=1)
    oldest = min(models.slots.read().approved.values(), key=lambda ref: ref.version)
    identity = SimpleNamespace(
        http=http,
        tuf_root=(folder.parent / "root.json").read_bytes(),
        device_id="station",
        site="site",
    )
    sys.addaudithook(audit)
    os.fsync = lambda descriptor: step()
    Updater(identity, models).check()
    wait_for(lambda: not models.slots.path(oldest.sha256).exists())
    assert models.serving()["red"].ref.version == 3


if __name__ == "__main__":
    http, source = httpx2.Client(base_url=sys.argv[1], trust_env=False), Path(sys.argv[2])
    str(phrase("value-missing"))  # Or every child would read the catalogue for itself.
    for at_step in itertools.count():
        copy = shutil.copytree(source, source.with_name(f"killed-{at_step:03}"), symlinks=True)
        if (child := os.fork()) == 0:
            update_and_die(http, copy, at_step)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != -signal.SIGKILL:
            sys.exit(status)
