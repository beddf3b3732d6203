"""Stands in for a GPU in tests: TensorRT's calls, with ONNX Runtime behind them.

An engine is its ONNX graph. FAKE_GPU_FAULT makes the import crash, or the answers wrong.
"""

import ctypes
import os
from types import SimpleNamespace

import numpy as np
import onnxruntime

if os.environ.get("FAKE_GPU_FAULT") == "crash":
    os._exit(139)

__version__ = "10.3.0"
NetworkDefinitionCreationFlag = SimpleNamespace(STRONGLY_TYPED=1)


class Logger:
    ERROR = 1

    def __init__(self, severity):
        pass


def _type_of(name):
    return np.uint8 if name == "crops" else np.float32


class _Engine:
    def load(self, graph):
        self.graph, self.addresses = graph, {}
        self.session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
        self.inputs = {each.name: (-1, *each.shape[1:]) for each in self.session.get_inputs()}
        self.num_inputs, self.given = len(self.inputs), {}
        return self

    def get_input(self, index):
        name = list(self.inputs)[index]
        return SimpleNamespace(name=name, shape=self.inputs[name])

    def get_tensor_shape(self, name):
        """An output's is known only once every input's has been set."""
        if name in self.inputs:
            return self.inputs[name]
        blank = {each: np.zeros(self.given[each], _type_of(each)) for each in self.inputs}
        return self.session.run([name], blank)[0].shape

    def create_execution_context(self):
        return self

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return True

    def set_input_shape(self, name, shape):
        self.given[name] = shape
        return name != "crops" or shape[0] <= 64

    def read(self, name):
        size = int(np.prod(self.given[name])) * np.dtype(_type_of(name)).itemsize
        content = ctypes.string_at(self.addresses[name], size)
        return np.frombuffer(content, _type_of(name)).reshape(self.given[name])

    def execute_async_v3(self, stream):
        outputs = self.session.run(None, {name: self.read(name) for name in self.inputs})
        for tensor, values in zip(self.session.get_outputs(), outputs, strict=True):
            values *= np.nan if os.environ.get("FAKE_GPU_FAULT") == "nan" else 1
            ctypes.memmove(self.addresses[tensor.name], values.tobytes(), values.nbytes)
        return True


def Builder(logger):  # noqa: N802
    return SimpleNamespace(
        create_network=lambda flags: _Engine(),
        create_optimization_profile=lambda: SimpleNamespace(set_shape=lambda *shapes: None),
        create_builder_config=lambda: SimpleNamespace(add_optimization_profile=lambda profile: 0),
        build_serialized_network=lambda network, config: b"engine" + network.graph,
    )


def OnnxParser(network, logger):  # noqa: N802
    return SimpleNamespace(parse=network.load)


def Runtime(logger):  # noqa: N802
    def load(engine):
        return _Engine().load(engine[6:]) if engine.startswith(b"engine") else None

    return SimpleNamespace(deserialize_cuda_engine=load)
