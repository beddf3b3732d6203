"""What both steps share: their ONNX graphs, and a frame at every halving of its size."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from herbx_vision.arrays import Floats, Pixels


def run(network: str, pixels: Pixels) -> Floats:
    """(n, maps, h, w) for uint8 (n, height, width, channels), sides being multiples of 16."""
    maps: Floats = _session(network).run(None, {"pixels": pixels})[0]
    return maps


@cache
def _session(network: str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Shapes change with every frame, and an arena would keep the largest frame's memory for good.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    graph = Path(__file__).with_name(f"{network}.onnx").read_bytes()
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class Pyramid:
    """Bilinear sampling aliases beyond a halving, and exact halvings are OpenCV's fast path."""

    def __init__(self, frame_rgb: Pixels) -> None:
        self.height, self.width = frame_rgb.shape[:2]
        self._levels = [np.ascontiguousarray(frame_rgb)]

    def sample(
        self, x: float, y: float, steps_px: tuple[float, float], size: tuple[int, int]
    ) -> Pixels:
        """`size` (across, down) pixels from corner (x, y), each `steps_px` of the frame's wide.

        Past the frame's edge, its last pixels repeat.
        """
        level = 0
        while min(steps_px) >= 1.7 * 2**level and min(self._levels[level].shape[:2]) > 1:
            level += 1
            if level == len(self._levels):
                larger = self._levels[-1]
                height, width = len(larger) // 2, larger.shape[1] // 2
                even = larger[: 2 * height, : 2 * width]
                half = cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)
                self._levels.append(np.asarray(half, np.uint8))
        shrink = 2**level
        across, down = steps_px[0] / shrink, steps_px[1] / shrink
        return resample(self._levels[level], x / shrink, y / shrink, (across, down), size)


def resample(
    image: cv2.typing.MatLike, x: float, y: float, steps: tuple[float, float], size: tuple[int, int]
) -> Pixels:
    """Bilinear. (0, 0) is the outer corner of the image's first pixel."""
    across, down = steps
    source = np.array([[across, 0, x + across / 2 - 0.5], [0, down, y + down / 2 - 0.5]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    sampled = cv2.warpAffine(image, source, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(sampled, np.uint8)
