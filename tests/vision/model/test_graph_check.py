import onnx
import pytest
from onnx import helper

from herbx_base.errors import RefusedError
from herbx_vision.model.bundle import Bundle
from herbx_vision.model.graph_check import FIELDS, OPERATORS
from tests.support.bundles import colour_bundle
from tests.vision.archives import members_of, repacked

GOOD = colour_bundle().content
OUTSIDE = onnx.TensorProto(name="w", external_data=[{"key": "location", "value": "weights.bin"}])
SPARSE = onnx.SparseTensorProto(indices=OUTSIDE)
INNER = onnx.GraphProto(initializer=[OUTSIDE])


def with_node(operator="If", **more):
    return {"graph": {"node": [helper.make_node(operator, [], [], **more)]}}


def with_member(name, content):
    return repacked(GOOD, {name: members_of(GOOD)[name] + content})


@pytest.mark.parametrize(
    ("added", "cause"),
    [
        ({"graph": INNER}, "a file outside"),
        ({"graph": {"initializer": [{"data_location": 1}]}}, "a file outside"),
        ({"graph": {"sparse_initializer": [SPARSE]}}, "a file outside"),
        ({"training_info": [{"algorithm": INNER}]}, "a file outside"),
        *((with_node(a=e), "a file outside") for e in (OUTSIDE, [OUTSIDE], SPARSE, INNER, [INNER])),
        (with_node(a=onnx.GraphProto(**with_node(a=[SPARSE])["graph"])), "a file outside"),
        (with_node("Gelu", domain="com.microsoft"), "domain com.microsoft"),
        (with_node("EfficientNMS_TRT"), "domain EfficientNMS_TRT"),
        ({"opset_import": [{"domain": "mine"}]}, "domain mine"),
        ({"functions": [{"name": "Relu"}]}, "domain Relu"),
    ],
)
def test_a_graph_that_names_a_file_or_a_custom_operator_anywhere_is_not_opened(added, cause):
    for member in ("weights.pb", "fp32.pb", "fp16.pb"):
        with pytest.raises(RefusedError, match=cause):
            Bundle.from_bytes(with_member(member, onnx.ModelProto(**added).SerializeToString()))


def test_a_part_cannot_swallow_the_start_of_the_next():
    with pytest.raises(RefusedError, match="not an ONNX model"):
        Bundle.from_bytes(with_member("weights.pb", b"\x32\x05"))


def test_the_check_knows_every_way_to_a_tensor_or_node_and_only_standard_operators():
    for kind in FIELDS.keys() - {"Function"}:
        real = getattr(onnx, f"{kind}Proto").DESCRIPTOR.fields_by_name
        assert all(real[name].number == number for name, (number, _) in FIELDS[kind].items())
        inner = {name: each.message_type.name for name, each in real.items() if each.message_type}
        assert {n for n in inner if inner[n].removesuffix("Proto") in FIELDS} <= set(FIELDS[kind])
    standard = {each.name.encode() for each in onnx.defs.get_all_schemas() if not each.domain}
    assert standard >= OPERATORS
