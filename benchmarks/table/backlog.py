"""What one station gathers in a week with no link, sent, carried, backed up and restored."""

import os
import shutil

from benchmarks import ingest
from benchmarks.table.inputs import Inputs
from benchmarks.table.results import USUAL, Measure, Section
from benchmarks.table.station import BROKER
from benchmarks.table.timing import Shell, once, peak_mb
from herbx_cloud.fleet import stored_counts
from herbx_edge.outbox import Outbox
from tests.support.cloud import Sender, enrol, new_cloud
from tests.support.records import tray
from tests.support.services import wait_for

_SEEDS, _CROP_BYTES, _FRAME_BYTES = 50, 6000, 1_000_000


def measure(inputs: Inputs) -> Section:
    section = Section("A week offline, at 1.3 MB a tray", ("5 trays", "150", "1,500"))
    for count in section.each_size(5, 150, 1500):
        folder = inputs.folder / "backlog"
        shell, restored = Shell(section, folder / "cloud"), Shell(section, folder / "restored")
        cloud = new_cloud(shell.home, BROKER)
        with shell.cloud() as (pid, _):
            sender = Sender(
                enrol(cloud, shell.home / "agent/identity"), shell.home / "agent/outbox"
            )
            _fill(sender.outbox, range(inputs.seed, inputs.seed + count))
            drained = once(lambda sender=sender: _drain(sender))
            section.record("Drain the backlog", "MQTT", drained._replace(peak_mb=peak_mb(pid)))
        assert stored_counts(cloud.store)["crops"] == count * _SEEDS
        os.sync()
        shell("Back up", "cloud backup", folder / "backup")
        shell("Back up again", "cloud backup", folder / "backup")
        shell("Verify every image", "cloud status", "--verify")
        restored("Restore", "cloud restore", folder / "backup")
        restored("Lift the hold after a restore", "cloud resume", "--confirm")
        shutil.rmtree(restored.home)
        shutil.rmtree(folder / "backup")
        _fill(sender.outbox, range(inputs.seed + count, inputs.seed + 2 * count))
        (stick := folder / "stick").mkdir()
        shell("Export to a USB stick", "agent export", stick)
        shell("Import from the stick", "cloud import", stick)
        assert stored_counts(cloud.store)["crops"] == 2 * count * _SEEDS
        sender.outbox.close()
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


def _drain(sender: Sender) -> None:
    with sender:
        wait_for(lambda: not sender.outbox.unsent(1), 600)
