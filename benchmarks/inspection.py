"""From a 12 MP JPEG's bytes to verdicts and heatmaps, beside a floor and the off-the-shelf stack.

    python -m benchmarks.inspection

The stack (PlantCV, timm and pytorch-grad-cam) is installed into an environment of its own,
.tools/peers, and given the same weights. All three take turns, and medians are reported.
"""

import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import cv2
import numpy as np
import timm
import torch

from herbx_vision.backends.onnx_runtime import ort
from herbx_vision.model import Model
from herbx_vision.photos import decode_photo
from herbx_vision.synthetic.camera import Camera
from herbx_vision.synthetic.seeds import render_mixed_tray
from tests.support.sources import briefly_trained_default

ROOT = Path(__file__).parents[1]
ROUNDS = 15


def main() -> None:
    trained = briefly_trained_default()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        jpegs = {seeds: tray_jpeg(seeds) for seeds in (50, 200, 500)}
        (folder / "tray.jpg").write_bytes(jpegs[50])
        (folder / "model.herbx").write_bytes(trained.bundle.content)
        torch.save(trained.classifier.state_dict(), folder / "weights.pt")
        model = Model.load(trained.bundle, folder)

        def herbx(seeds: int) -> Callable[[], int]:
            return lambda: len(model.inspect(decode_photo(jpegs[seeds], "tray")).predictions)

        with start_peer(folder) as peer:

            def stack() -> int:
                assert peer.stdin
                assert peer.stdout
                print(file=peer.stdin, flush=True)
                return int(peer.stdout.readline())

            jobs = {"floor": floor(jpegs[50]), "stack": stack}
            times = race(jobs | {f"Herb-X, {seeds} seeds": herbx(seeds) for seeds in jpegs})
        ours = times["Herb-X, 50 seeds"]
        print(f"Stack over Herb-X {times['stack'] / ours:.1f} (at least 4)")
        print(f"Herb-X over floor {ours / times['floor']:.2f} (at most 2.5)")

        command = [Path(sys.executable).with_name("herbx"), "inspect", "tray.jpg", "--json"]
        command += ["--model", "model.herbx"]

        def cold() -> int:
            environment = os.environ | {"HERBX_HOME": name}
            done = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, check=True
            )
            return done.stdout.count(b'"box"')

        race({"herbx inspect, a new process": cold})


def race(jobs: dict[str, Callable[[], int]]) -> dict[str, float]:
    """Each job's median in milliseconds. A job returns how many seeds it judged."""
    found = {name: job() for name, job in jobs.items()}
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(ROUNDS):
        for name, job in jobs.items():
            time.sleep(0.2)  # Or the last job's threads, still spinning, would slow this one.
            started = time.perf_counter()
            job()
            times[name].append((time.perf_counter() - started) * 1000)
    medians = {name: statistics.median(each) for name, each in times.items()}
    for name, median in medians.items():
        print(f"{name:30} {median:7.0f} ms  {found[name]:4} seeds")
    return medians


def tray_jpeg(seeds: int) -> bytes:
    rng = np.random.default_rng(seeds)
    frame = render_mixed_tray(rng, ["ridged", "scaly"] * (seeds // 2), seeds)
    zoom = min(4032 / frame.shape[1], 3024 / frame.shape[0])
    frame = cv2.resize(frame, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    spare = (0, 3024 - frame.shape[0], 0, 4032 - frame.shape[1])
    frame = Camera().shoot(cv2.copyMakeBorder(frame, *spare, cv2.BORDER_REPLICATE), rng)
    return cv2.imencode(".jpg", frame[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 92])[1].tobytes()


def floor(jpeg: bytes) -> Callable[[], int]:
    """One decode, and a bare MobileNetV3-Large on 50 crops of 128 px."""
    network, crops = timm.create_model("mobilenetv3_large_100").eval(), torch.rand(50, 3, 128, 128)
    torch.onnx.export(network, (crops,), graph := io.BytesIO(), dynamo=False, input_names=["x"])
    session = ort.InferenceSession(graph.getvalue(), providers=["CPUExecutionProvider"])

    def run() -> int:
        cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
        return len(session.run(None, {"x": crops.numpy()})[0])

    return run


def start_peer(folder: Path) -> "subprocess.Popen[str]":
    uv, peers = ROOT / ".tools/bin/uv", ROOT / ".tools/peers"
    pinned = [
        f"{name}=={version(name)}" for name in ("torch", "timm", "grad-cam", "pydantic-settings")
    ]
    subprocess.run(
        [uv, "venv", "-q", "--allow-existing", "--python", sys.executable, peers], check=True
    )
    subprocess.run(
        [uv, "pip", "install", "-q", "--no-config", "--python", peers, "plantcv>=4.11", *pinned],
        check=True,
    )
    packages = os.pathsep.join(str(ROOT / each) for each in ("protocol", "vision", "cloud_trainer"))
    return subprocess.Popen(
        [peers / "bin/python", ROOT / "benchmarks/peer_stack.py", folder],
        env=os.environ | {"PYTHONPATH": packages},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


if __name__ == "__main__":
    main()
