"""Commands that do the same work however much is stored: what they cost is their start-up."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

from benchmarks.table.inputs import Inputs
from benchmarks.table.results import Measure, Section
from benchmarks.table.station import serving_station
from benchmarks.table.timing import Shell, median, timed_commands
from herbx_vision.synthetic.tray_photo import tray_jpeg
from tests.support.cloud import PASSPHRASE, configure
from tests.support.up import herbx_up


def measure(inputs: Inputs) -> Section:
    section = Section("Start-up", ("",))
    shell = Shell(section, inputs.folder / "startup")
    python = partial(subprocess.run, check=True)
    for _ in range(5):
        shell("`herbx --help`, slowest of five", "--help")
    loading = f"import herbx; herbx.load({str(inputs.model_file)!r})"
    loaded = median(lambda: python([sys.executable, "-c", loading]))
    section.record("Import Herb-X and load a bundle", "Python", loaded)

    configure(shell.home)
    shell("`cloud init`", "cloud init")
    keys = partial(shell, "Renew or replace a key, or the CA")
    [recovery_key] = re.findall(r"(?:[A-Z2-7]{4}-){7}[A-Z2-7]{4}", keys("cloud recovery-key"))
    shell.environment |= {"HERBX_RECOVERY_KEY": recovery_key, "HERBX_NEW_PASSPHRASE": PASSPHRASE}
    keys("cloud recover")
    keys("cloud rotate-ca")
    keys("model renew")
    keys("model rotate-key", "online")
    _accounts(partial(shell, "`account`: each of its commands"))

    for feature in ("`herbx up`, until it prints its address", "The same, a second time"):
        started_s = time.perf_counter()
        with herbx_up(inputs.folder / "startup-up"):
            section.record(feature, "command", Measure(time.perf_counter() - started_s))
    timed_commands.add("up")

    shell = Shell(section, inputs.folder / "startup-station")
    with serving_station(shell, inputs.trained.bundle, timed=True):
        spec, herb = partial(shell, "`spec`: each command"), inputs.trained.bundle.manifest.name
        spec("spec set", herb, "--limit", "2%")
        spec("spec list")
        spec("spec remove", herb)
        [device] = shell.json(None, "device list")
        shell("Fetch a station's doctor report", "device doctor", device["id"])
        agent = partial(shell, "`agent status`, `pin`, `resend`")
        agent("agent status")
        agent("agent pin", "inspector")
        agent("agent resend")
        assert "camera" in shell("`agent doctor`", "agent doctor", may_fail=True)  # There is none.
        (empty := shell.home / "empty.jpg").write_bytes(tray_jpeg(0, inputs.seed))
        shell("`agent calibrate`", "agent calibrate", "empty", empty)
    return section


def _accounts(timed: Callable[..., str]) -> None:
    timed("account add", "expert", "--role", "expert")
    timed("account list")
    timed("account role", "expert", "operator")
    timed("account password", "expert")
    timed("account token", "expert", "exports")
    [token] = json.loads(timed("account tokens", "--json"))
    timed("account revoke", token["id"])
    timed("account disable", "expert")
    timed("account enable", "expert")
