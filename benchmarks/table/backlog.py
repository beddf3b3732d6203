"""What one station gathers in a week with no link, sent, carried, backed up and restored."""

import os
import shutil
from contextlib import closing
from functools import partial
from statistics import median_low

from benchmarks import ingest
from benchmarks.table.inputs import Inputs
from benchmarks.table.results import USUAL, Measure, Section
from benchmarks.table.station import BROKER
from benchmarks.table.timing import Shell, once, peak_mb
from herbx_cloud.fleet.devices import stored_counts
from herbx_edge.uplink.outbox import Outbox
from tests.support.cloud import Sender, enrol, new_cloud
from tests.support.records import tray
from tests.support.services import wait_for

_SEEDS, _CROP_BYTES, _FRAME_BYTES = 50, 6000, 1_000_000
_OUTBOX = "agent/outbox"


def measure(inputs: Inputs) -> Section:
    section = Section("A week offline, at 1.3 MB a tray", ("5 trays", "150", "1,500"))
    for count in section.each_size(5, 150, 1500):
        folder = inputs.folder / "backlog"
        shell, restored = Shell(section, folder / "cloud"), Shell(section, folder / "restored")
        trays = range(inputs.seed, inputs.seed + count)
        others = [Shell(section, folder / name) for name in "ab" if section.size == USUAL]
        drains = [_drain_into_new_cloud(each, trays) for each in (*others, shell)]
        section.record("Drain the backlog", "MQTT", median_low(drains))
        os.sync()
        shell("Back up", "cloud backup", folder / "backup")
        shell("Back up again", "cloud backup", folder / "backup")
        shell("Verify every image", "cloud status", "--verify")
        restored("Restore", "cloud restore", folder / "backup")
        restored("Lift the hold after a restore", "cloud resume", "--confirm")
        shutil.rmtree(restored.home)
        shutil.rmtree(folder / "backup")
        with closing(Outbox(shell.home / _OUTBOX)) as outbox:
            _fill(outbox, range(trays.stop, trays.stop + count))
        (stick := folder / "stick").mkdir()
        shell("Export to a USB stick", "agent export", stick)
        shell("Import from the stick", "cloud import", stick)
        assert shell.json(None, "cloud status")["crops"] == 2 * count * _SEEDS
        shutil.rmtree(folder)
    return section


def measure_ingest(inputs: Inputs) -> Section:
    section = Section(
        "Verdicts and 6 KB crops from four stations", ("400 seeds", "4,000", "40,000")
    )
    for count in section.each_size(400, 4000, 40_000):
        rate = ingest.herbx_rate(new_cloud(inputs.folder / f"ingest-{count}", BROKER), count)
        ours = section.record("From connecting to the last receipt", "MQTT", Measure(count / rate))
        if section.size == USUAL:
            rate = ingest.baseline_rate(new_cloud(inputs.folder / "baseline", BROKER), count)
            section.record(
                "Baseline: a message, file and commit a seed", "", Measure(count / rate), ours
            )
    return section


def _fill(outbox: Outbox, numbers: range) -> None:
    for number in numbers:
        outbox.put_tray(*tray(number, _SEEDS, _CROP_BYTES, _FRAME_BYTES))
    os.sync()


def _drain_into_new_cloud(shell: Shell, trays: range) -> Measure:
    cloud = new_cloud(shell.home, BROKER)
    with closing(cloud.store), shell.cloud() as (pid, _):
        sender = Sender(enrol(cloud, shell.home / "agent/identity"), shell.home / _OUTBOX)
        with closing(sender.outbox):
            _fill(sender.outbox, trays)
            seconds = once(partial(_drain, sender)).seconds
        assert stored_counts(cloud.store)["crops"] == len(trays) * _SEEDS
        return Measure(seconds, peak_mb(pid))


def _drain(sender: Sender) -> None:
    with sender:
        wait_for(lambda: not sender.outbox.unsent(1), 600)
