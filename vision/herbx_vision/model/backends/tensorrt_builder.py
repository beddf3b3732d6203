"""Probe the GPU, or build an engine, as a process of its own.

TensorRT can crash outright without a driver, and a build holds gigabytes for up to ten minutes.
Neither may touch the process that is serving inspections.

    python -m herbx_vision.model.backends.tensorrt_builder          print the hardware profile
    python -m herbx_vision.model.backends.tensorrt_builder ENGINE   build from ONNX on stdin
"""

import platform
import re
import sys
from pathlib import Path
from types import ModuleType

from herbx_base.durable import write_durably
from herbx_protocol.manifest import MAX_CLASSES
from herbx_vision.model.backends import BackendError
from herbx_vision.model.outputs import HEAD, INPUT

MAX_BATCH = 64
_ROWS = {INPUT: (1, MAX_BATCH, MAX_BATCH), HEAD: (1, 64, MAX_CLASSES)}
"""The fewest, the usual and the most of each input."""


def build_engine(trt: ModuleType, graph: bytes) -> bytes:
    """Build for batches of 1 to `MAX_BATCH`, in the precisions that the graph itself declares.

    A strongly typed network is the one way to ask for FP16 in both TensorRT 10 and 11.
    """
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(graph):
        raise BackendError("tensorrt-cannot-parse", cause=parser.get_error(0))
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        row = tuple(tensor.shape)[1:]
        profile.set_shape(tensor.name, *((rows, *row) for rows in _ROWS[tensor.name]))
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise BackendError("tensorrt-cannot-build")
    return bytes(engine)


def _describe_hardware(trt: ModuleType) -> str:
    from herbx_vision.model.backends.cuda import Cuda

    profile = f"{platform.machine()}-{Cuda().describe()}-tensorrt{trt.__version__}-fp16"
    return re.sub(r"[^a-z0-9.]+", "-", profile.lower())


def _main(arguments: list[str]) -> None:
    try:
        import tensorrt

        if arguments:
            write_durably(Path(arguments[0]), build_engine(tensorrt, sys.stdin.buffer.read()))
        else:
            print(_describe_hardware(tensorrt))
    except (BackendError, ImportError) as error:
        sys.exit(" ".join(str(error).split()))


if __name__ == "__main__":
    _main(sys.argv[1:])
