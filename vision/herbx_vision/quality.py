"""Frames on which no verdict could be trusted are refused, with advice on the next one."""

from collections.abc import Sequence

from herbx_protocol.errors import RefusedError
from herbx_vision.arrays import Pixels
from herbx_vision.specimens import Specimen


class FrameRefusedError(RefusedError):
    """The photo should be taken again."""


def check_frame(frame_rgb: Pixels, specimens: Sequence[Specimen]) -> None:
    """Raise `FrameRefusedError` if the frame is too dark to show anything."""
    if frame_rgb[::8, ::8].max() < 24:
        raise FrameRefusedError("the frame is too dark: switch on the light or expose for longer")
