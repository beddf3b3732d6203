"""One 12 MP photo, from its file to verdicts and heatmaps, beside the peers and the floor."""

from functools import partial
from pathlib import Path

import herbx
from benchmarks.table import peers
from benchmarks.table.inputs import Inputs
from benchmarks.table.results import SMALL, USUAL, Section
from benchmarks.table.station import serving_station
from benchmarks.table.timing import Shell, median, once, peak_mb, race
from herbx_vision.synthetic.tray_photo import tray_jpeg
from tests.support.agents import drain

_INSPECT = "Verdicts and heatmaps"
_PAPERS = {
    "five-block-focal": "The focal-loss paper: five-block CNN at 512 px",
    "basic-cnn-rgb-ge": "The RGB-GE paper: basicCNN at 256 px",
}


def measure(inputs: Inputs) -> Section:
    section = Section("A 12 MP photo", ("5 seeds", "50", "500"))
    model, photos = herbx.load(inputs.model_file), {}
    with peers.stack(inputs.trained.classifier, inputs.folder) as stack:
        for seeds in section.each_size(5, 50, 500):
            photo = photos[seeds] = inputs.folder / f"tray-{seeds}.jpg"
            photo.write_bytes(tray_jpeg(seeds, inputs.seed))
            _race(section, photo, seeds, model, stack)
    shell = Shell(section, inputs.folder / "tray")
    for seeds in section.each_size(*photos):
        _through_commands(shell, photos[seeds], inputs.model_file)
    with serving_station(shell, inputs) as station:
        for seeds in section.each_size(*photos):
            post = partial(station.request, "POST", "/trays", content=photos[seeds].read_bytes())
            stored, receipted = [], []
            for _ in range(3):
                stored.append(once(post))
                drain(station.client)
                receipted.append(once(lambda post=post: (post(), drain(station.client))))
            peak = peak_mb(station.pid)
            stored_s = sorted(stored)[1]._replace(peak_mb=peak)
            section.record("The same, and safely in the outbox", "station API", stored_s)
            section.record("The same, until the cloud's last receipt", "MQTT", sorted(receipted)[1])
    return section


def _race(
    section: Section, photo: Path, seeds: int, model: herbx.Model, stack: peers.Judge
) -> None:
    others = {"Floor: one decode and a bare MobileNetV3": peers.floor(seeds)}
    if section.size <= USUAL:
        others["PlantCV, timm and pytorch-grad-cam"] = stack
    judges = {_INSPECT: lambda photo: len(model.inspect(photo).specimens)} | others

    def checked(judge: peers.Judge) -> None:
        assert abs((found := judge(photo)) - seeds) <= seeds / 20, f"{found} of {seeds} seeds"

    jobs = {name: partial(checked, judge) for name, judge in judges.items()}
    times = race(jobs, rounds=9 if section.size == USUAL else 3)
    ours = section.record(_INSPECT, "Python", times[_INSPECT])
    for name in others:
        section.record(name, "", times[name], ours)
    if section.size == SMALL:
        for recipe, name in _PAPERS.items():
            judge = partial(checked, peers.paper(recipe))
            section.record(name, "", race({name: judge}, rounds=1)[name], ours)
    if section.size == USUAL:
        inspection = model.inspect(photo)
        for view in ("grad-cam", "occlusion", "lime"):
            drawn = median(partial(inspection.explain, 0, view), runs=3)
            section.record("One seed by Grad-CAM, occlusion or LIME", "Python", drawn)


def _through_commands(shell: Shell, photo: Path, model_file: Path) -> None:
    shell("Locate", "locate", photo, "--json")
    shell(_INSPECT, "inspect", photo, "--model", model_file, "--json")
    pictures = ("--explain", photo.stem)
    shell(
        "The same, with a picture of each seed", "inspect", photo, "--model", model_file, *pictures
    )
    if shell.section.size == USUAL:
        shell("`herbx bench`", "bench", photo, "--model", model_file)
