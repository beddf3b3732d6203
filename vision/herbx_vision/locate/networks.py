"""What both steps share: their networks, and a frame at every halving of its size."""

import ctypes
import hashlib
import os
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from herbx_vision.arrays import Floats, Pixels
from herbx_vision.backends import (
    GPU_TOLERANCE,
    Backend,
    BackendError,
    MachineError,
    Network,
    Shapes,
    Wiring,
    require_close,
)
from herbx_vision.backends.onnx_runtime import OnnxRuntime
from herbx_vision.backends.selection import Backends
from herbx_vision.photo.cutouts import halved

VIEW_PX, VIEWS = 80, 4
"""The outliner's usual batch: that many views, of that side."""
_LOOKS = Shapes((1, 32, 32, 3), (1, 384, 512, 3), (1, 2048, 2048, 3))
_VIEW = (VIEW_PX, VIEW_PX, 4)
SHAPES = {
    "finder-1": _LOOKS,
    "finder-2": _LOOKS,
    "outliner": Shapes((1, *_VIEW), (VIEWS, *_VIEW), (VIEWS, 4 * VIEW_PX, 4 * VIEW_PX, 4)),
}
"""By network, what a GPU takes. Any other size runs on the CPU."""
_WIRING = Wiring("pixels", ["maps"])
_LOADING = threading.Lock()
_sessions: dict[str, OnnxRuntime] = {}
_have_run: set[str] = set()
_LARGEST_KEPT_PX = 720**2
"""A session keeps its largest run's memory until `rest`, so a larger run gets one of its own."""


class Networks:
    """The locator's networks, on the best of `backends`, or else on the CPU. Thread-safe."""

    def __init__(self, backends: Backends | None = None) -> None:
        self.placed = {
            name: backends.place(OnCpu(name), partial(network_named, name))
            for name in SHAPES
            if backends
        }

    def run(self, network: str, pixels: Pixels) -> Floats:
        """(n, maps, h, w) for uint8 (n, height, width, channels), sides being multiples of 16."""
        try:
            return (self.placed.get(network) or OnCpu(network)).run(pixels)[0]
        except BackendError as error:  # These networks are no bundle's.
            raise MachineError(error.phrase) from error


ON_CPU = Networks()


class OnCpu:
    """Its graph is loaded at first use, once for the whole process."""

    def __init__(self, network: str) -> None:
        self._network = network

    def run(self, pixels: Pixels) -> list[Floats]:
        if pixels[..., 0].size > _LARGEST_KEPT_PX:  # Its own answers would keep that memory too.
            return [maps.copy() for maps in _new_session(self._network).run(pixels)]
        with _LOADING:  # Or threads that start together would each load the graph.
            if self._network not in _sessions:
                _sessions[self._network] = _new_session(self._network)
            _have_run.add(self._network)
        return _sessions[self._network].run(pixels)


def rest() -> None:
    """Free what runs on the CPU have kept. New sessions are made now, so that no photo waits."""
    with _LOADING, suppress(BackendError):  # Short of memory, the old ones go on.
        while _have_run:
            network = _have_run.pop()
            _sessions[network] = _new_session(network)


def _keep_for_good() -> None:
    """A forked process would hang on freeing these sessions, as their threads are its parent's."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(_sessions)))


os.register_at_fork(after_in_child=_keep_for_good)


def network_named(name: str) -> Network:
    """It stays in FP32, since it begins with a mean over millions of pixels."""
    digest = hashlib.sha256(_graph(name) + repr(SHAPES[name]).encode()).hexdigest()
    cached_as = f"locator/{name}-{digest[:16]}"
    return Network(
        title=name,
        onnx=lambda half: _graph(name),
        wiring=_WIRING,
        shapes={_WIRING.pixels: SHAPES[name]},
        check=partial(_check, name),
        engine_name=cached_as,
        own_name=cached_as,
    )


def _check(name: str, backend: Backend) -> None:
    """Against the CPU, on blocks of colour."""
    rows, height, width, channels = SHAPES[name].usual
    shape = (rows, height // 16, width // 16, channels)
    blocks = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    pixels = blocks.repeat(16, axis=1).repeat(16, axis=2)
    require_close("maps", backend.run(pixels)[0], OnCpu(name).run(pixels)[0], GPU_TOLERANCE)


def _new_session(network: str) -> OnnxRuntime:
    threads = 1 if network == "outliner" else None  # There each core takes batches of its own.
    return OnnxRuntime(_graph(network), _WIRING, threads=threads, arena=True)


def _graph(network: str) -> bytes:
    return Path(__file__).with_name(f"{network}.onnx").read_bytes()


class Pyramid:
    """A frame and its halvings, made as they are needed. Safe to share between threads."""

    def __init__(self, frame_rgb: Pixels, networks: Networks = ON_CPU) -> None:
        self.networks = networks
        self.height, self.width = frame_rgb.shape[:2]
        self._levels = [np.ascontiguousarray(frame_rgb)]
        self._growing = threading.Lock()

    def halving(self, level: int) -> Pixels:
        with self._growing:
            while len(self._levels) <= level:
                self._levels.append(halved(self._levels[-1]))
        return self._levels[level]

    def sample(
        self, x: float, y: float, steps_px: tuple[float, float], size: tuple[int, int]
    ) -> Pixels:
        """`size` (across, down) pixels from corner (x, y), each `steps_px` of the frame's wide.

        Past the frame's edge, its last pixels repeat.
        """
        level = 0
        while min(steps_px) >= 1.7 * 2**level and min(self.width, self.height) >> level > 1:
            level += 1
        shrink = 2**level
        across, down = steps_px[0] / shrink, steps_px[1] / shrink
        return resample(self.halving(level), x / shrink, y / shrink, (across, down), size)


def resample(
    image: cv2.typing.MatLike, x: float, y: float, steps: tuple[float, float], size: tuple[int, int]
) -> Pixels:
    """Bilinear. (0, 0) is the outer corner of the image's first pixel."""
    across, down = steps
    source = np.array([[across, 0, x + across / 2 - 0.5], [0, down, y + down / 2 - 0.5]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    sampled = cv2.warpAffine(image, source, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(sampled, np.uint8)
