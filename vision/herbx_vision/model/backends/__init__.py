"""Ways to run a bundle's graph, one file each."""

from typing import Literal, Protocol

from herbx_base.errors import RefusedError
from herbx_vision.arrays import Pixels
from herbx_vision.model.outputs import Outputs

BackendName = Literal["tensorrt", "onnxruntime-cuda", "onnxruntime-cpu"]
"""In order of preference."""


class BackendError(RefusedError):
    """This backend cannot run this bundle here; another one may."""


class Backend(Protocol):
    def run(self, inputs: Pixels) -> Outputs:
        """Any number of inputs but none, from any thread. Raises `BackendError`."""
