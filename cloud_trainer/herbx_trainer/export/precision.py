"""One ONNX model as two: FP32 for CPUs, and with an FP16 trunk for TensorRT, sharing weights.

Only trunks are halved. Grad-CAM++ cubes small gradients, which underflow in FP16.
"""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from herbx_vision.model.bundle import Graph

_ALWAYS_FP32 = ("BatchNormalization", "Cast", "Constant", "ConstantOfShape")


def split_precisions(model: onnx.ModelProto) -> Graph:
    """Nodes belong to a trunk if they were exported from a module named `trunk`."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    floats = {each.name for each in graph.initializer if each.data_type == TensorProto.FLOAT}
    weights_only = set(floats)
    floats |= {
        each.name
        for each in graph.value_info
        if each.type.tensor_type.elem_type == TensorProto.FLOAT
    }
    for node in graph.node:
        weights_only -= set(node.input) - set(_halved_inputs(node, floats))

    weights = onnx.ModelProto()
    for tensor in graph.initializer:
        if tensor.name in weights_only:
            values = numpy_helper.to_array(tensor).astype(np.float16)
            tensor = numpy_helper.from_array(values, _half(tensor.name))
        weights.graph.initializer.append(tensor)
    widened = [_cast(_half(name), name, TensorProto.FLOAT) for name in sorted(weights_only)]

    def without_weights(nodes: list[NodeProto]) -> bytes:
        bare = helper.make_graph(nodes, "herbx", graph.input, graph.output)
        versions = {"ir_version": model.ir_version, "opset_imports": model.opset_import}
        return bytes(helper.make_model(bare, **versions).SerializeToString())

    return Graph(
        weights.SerializeToString(),
        without_weights([*widened, *graph.node]),
        without_weights(list(_halve(graph, floats, weights_only))),
    )


def _halve(graph: onnx.GraphProto, floats: set[str], halved: set[str]) -> Iterator[NodeProto]:
    """The graph's nodes, with a cast wherever a value crosses between the precisions."""
    in_fp16, only_fp16 = set(halved), set(halved)
    for original in graph.node:
        node = NodeProto()
        node.CopyFrom(original)
        wanted = _halved_inputs(node, floats)
        for at, name in enumerate(node.input):
            if name in wanted:
                if name not in in_fp16:
                    in_fp16.add(name)
                    yield _cast(name, _half(name), TensorProto.FLOAT16)
                node.input[at] = _half(name)
            elif name in only_fp16:
                only_fp16.remove(name)
                yield _cast(_half(name), name, TensorProto.FLOAT)
        for at, name in enumerate(node.output):
            if wanted and name in floats:
                in_fp16.add(name)
                only_fp16.add(name)
                node.output[at] = _half(name)
        yield node


def _halved_inputs(node: NodeProto, floats: set[str]) -> list[str]:
    if "/trunk/" not in node.name or node.op_type in _ALWAYS_FP32:
        return []
    # ONNX defines Resize's scales as FP32 whatever it resizes.
    inputs = node.input[:1] if node.op_type == "Resize" else node.input
    return [name for name in inputs if name in floats]


def _half(name: str) -> str:
    return f"{name}.fp16"


def _cast(source: str, target: str, to: int) -> NodeProto:
    return helper.make_node("Cast", [source], [target], name=f"{target}.cast", to=to)
