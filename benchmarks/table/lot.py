"""One lot, from its trays to its report."""

import json
from functools import partial
from pathlib import Path

import herbx
from benchmarks.table.inputs import Inputs
from benchmarks.table.results import SMALL, Section
from benchmarks.table.station import Station, serving_station, signed_in
from benchmarks.table.timing import Shell, median, once, peak_mb
from tests.support.agents import drain, versions
from tests.support.services import wait_for

_WHOLE, _REPORT = "Photos to a decision and its report", "The report alone"
_SHORT = "The slowest other `lot` command"


def measure(inputs: Inputs) -> Section:
    section = Section("A lot, of 50 seeds a tray", ("1 tray", "10", "100"))
    shell, model = Shell(section, inputs.folder / "lot"), herbx.load(inputs.model_file)
    for count in section.each_size(1, 10, 100):
        trays = inputs.trays(count)
        judged = once(
            lambda trays=trays: model.inspect_lot(trays).save_report(shell.home / "r.html")
        )
        section.record(_WHOLE, "Python", judged)
        shell(_WHOLE, "inspect", *trays, "--model", inputs.model_file, "--report", "r.html")
    with serving_station(shell, inputs.trained.bundle) as station:
        for name in ("inspector", "second"):
            shell(None, "agent pin", name)
        used = 0  # A station refuses a photo that it has counted.
        for count in section.each_size(1, 10, 100):
            *trays, spare, known = inputs.trays(count + 2, used)
            used += count + 2
            _at_a_station(shell, station, trays, spare, model.name)
            shell(_SHORT, "lot check", known, "--known", "authentic")
            shell(_SHORT, "lot check", "--restart")
        section.size = SMALL
        _release_and_abandon(shell, station, inputs.trays(1, used)[0], model.name)
    return section


def _at_a_station(
    shell: Shell, station: Station, trays: list[Path], spare: Path, claim: str
) -> None:
    section, name, signed = shell.section, f"L-{len(trays)}", ("--inspector", "inspector")
    short, both = partial(shell, _SHORT), (*signed, "--second", "second", "--reason", "a drill")
    details = ("--supplier", "S", "--claim", claim, "--sacks", 2, "--limit", "2%", *signed)
    lot_id = json.loads(short("lot open", name, *details, "--json"))["id"]
    shell("Add every tray, uploading meanwhile", "lot add", name, *trays, "--sack", 1)
    drain(station.client)

    def fetch(path: str) -> None:
        station.client.request("GET", path)

    seed = f"/screen/lots/{lot_id}/seeds/{len(trays)}/1"
    for path in ("/", "/screen/lots", f"/screen/lots/{lot_id}", seed):
        section.record("The screen's slowest page", "station API", median(partial(fetch, path)))
    for form in ("json", "csv", "html"):
        report = median(partial(fetch, f"/lots/{lot_id}/report?format={form}"), runs=3)
        section.record(_REPORT, "station API", report._replace(peak_mb=peak_mb(station.pid)))
    shell(_REPORT, "lot report", name, "report.html")
    shell("Verify the report", "verify", "report.html")
    with signed_in(station.cloud, station.console_url) as console:
        report = median(partial(console, f"/api/lots/{lot_id}/report.html"), runs=3)
        section.record(_REPORT, "console", report)
    short("lot list")
    short("lot claims")
    short("lot sack", name, 1, "--sack", 2, *both)
    short("lot show", name)
    short("lot amend", name, "1.1", "--as", "authentic", *both)
    short("lot explain", name, "1.1", "seed.png")
    short("lot retake", name, 1, spare, *both)
    short("lot void", name, len(trays) + 1, *both)
    short("lot weigh", name, "--sample-g", 30, "--picked-g", 0, *signed)
    short("lot history", name)
    short("lot close", name, *signed)
    short("lot void-lot", name, *both)


def _release_and_abandon(shell: Shell, station: Station, tray: Path, claim: str) -> None:
    """It ends with the station's only model recalled."""
    signed, reason = ("--inspector", "inspector"), ("--reason", "a drill")
    details = ("--supplier", "S", "--claim", claim, "--sacks", 1, "--limit", "20%", *signed)
    for name in ("sold", "abandoned"):
        shell(None, "lot open", name, *details)
    added = shell.json(None, "lot add", "sold", tray)["tray"]
    pieces = [f"1.{number + 1}" for number in range(len(added["specimens"]))]
    both = (*signed, "--second", "second", *reason)
    shell(None, "lot amend", "sold", *pieces, "--as", "authentic", *both)
    shell(None, "lot close", "sold", *signed)
    shell(_SHORT, "lot release", "sold", "--inspector", "second", *reason)
    shell(None, "model recall", claim, 1, *reason)
    wait_for(lambda: not versions(station.client))
    shell(_SHORT, "lot abandon", "abandoned", *signed)
