"""The `.herbx` file: a zip archive of one whole model. Nothing in it is unpickled or extracted.

Serialised protocol buffers merge when they are concatenated, so `weights.pb` followed by `fp32.pb`
or by `fp16.pb` is an ordinary ONNX file, and both precisions share one copy of the weights.
"""

import hashlib
import io
import json
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from herbx_base.errors import RefusedError
from herbx_base.phrases import Phrase, phrase
from herbx_base.validation import describe
from herbx_protocol.manifest import BUNDLE_FORMAT, Manifest
from herbx_vision.arrays import Pixels
from herbx_vision.model.outputs import INPUT, Outputs

MAX_BUNDLE_BYTES = 1 << 30
"""The limit on a bundle, packed or unpacked."""
_MEMBERS = ("manifest.json", "weights.pb", "fp32.pb", "fp16.pb", "reference.npz")


class BundleError(RefusedError):
    """The file is not a bundle that this release can use."""


@dataclass(frozen=True)
class Graph:
    """An ONNX model in pieces."""

    weights: bytes
    fp32_nodes: bytes
    fp16_nodes: bytes
    """The same nodes with the trunk in half precision. The head and heatmaps stay FP32."""

    def onnx(self, half: bool = False) -> bytes:
        return self.weights + (self.fp16_nodes if half else self.fp32_nodes)


@dataclass(frozen=True, eq=False)
class Reference:
    """A few inputs, and what a backend must make of them before it may serve."""

    inputs: Pixels
    outputs: Outputs


@dataclass(frozen=True, eq=False)
class Bundle:
    content: bytes = field(repr=False)
    sha256: str
    manifest: Manifest
    reference: Reference = field(repr=False)

    @classmethod
    def open(cls, path: Path) -> "Bundle":
        if path.stat().st_size > MAX_BUNDLE_BYTES:
            raise BundleError("bundle-too-large", path=path, mib=MAX_BUNDLE_BYTES >> 20)
        try:
            return cls.from_bytes(path.read_bytes())
        except BundleError as error:
            raise error.about(path) from error

    @classmethod
    def from_bytes(cls, content: bytes) -> "Bundle":
        """Raises `BundleError` for a damaged archive, an unexpected member or a newer format."""
        try:
            archive = _open_archive(content)
            manifest = _parse_manifest(archive.read("manifest.json"))
            if sorted(archive.namelist()) != sorted(_MEMBERS):
                found = archive.namelist()[:10]
                raise _damaged(phrase("bundle-members-differ", found=found, expected=_MEMBERS))
            if damaged := archive.testzip():
                raise _damaged(phrase("bundle-checksum-fails", member=damaged))
            reference = _parse_reference(archive.read("reference.npz"), manifest)
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            KeyError,
            OSError,
            RuntimeError,  # An encrypted member, an unknown compression or endless nesting.
            ValueError,
        ) as error:
            raise _damaged(error) from error
        return cls(content, hashlib.sha256(content).hexdigest(), manifest, reference)

    @classmethod
    def seal(cls, manifest: Manifest, graph: Graph, reference: Reference) -> "Bundle":
        """The same parts always give the same bytes."""
        arrays = io.BytesIO()
        np.savez_compressed(arrays, **{INPUT: reference.inputs, **reference.outputs._asdict()})
        members = (
            manifest.model_dump_json(indent=1).encode(),
            graph.weights,
            graph.fp32_nodes,
            graph.fp16_nodes,
            arrays.getvalue(),
        )
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name, member in zip(_MEMBERS, members, strict=True):
                # Weights shrink by under a tenth, which would not repay a slower start.
                packing = zipfile.ZIP_STORED if name == "weights.pb" else zipfile.ZIP_DEFLATED
                archive.writestr(zipfile.ZipInfo(name), member, packing)
        return cls.from_bytes(content.getvalue())

    @property
    def parts(self) -> Graph:
        archive = _open_archive(self.content)
        return Graph(*map(archive.read, ("weights.pb", "fp32.pb", "fp16.pb")))

    @property
    def graph(self) -> bytes:
        """The model as an ordinary FP32 ONNX file."""
        return self.parts.onnx()


def _damaged(cause: Phrase | Exception) -> BundleError:
    return BundleError("bundle-damaged", cause=cause)


def _open_archive(content: bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(content))
    if sum(member.file_size for member in archive.infolist()) > MAX_BUNDLE_BYTES:
        raise _damaged(phrase("bundle-unpacks-too-large", mib=MAX_BUNDLE_BYTES >> 20))
    return archive


def _parse_manifest(content: bytes) -> Manifest:
    match json.loads(content):
        case {"format": int(found)} if found > BUNDLE_FORMAT:
            raise BundleError("bundle-newer", found=found, newest=BUNDLE_FORMAT)
    try:
        return Manifest.model_validate_json(content)
    except ValidationError as error:
        raise _damaged(
            phrase("bundle-manifest-invalid", cause=describe(error.errors()[:1]))
        ) from error


def _parse_reference(content: bytes, manifest: Manifest) -> Reference:
    _open_archive(content)
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        reference = Reference(arrays[INPUT], Outputs(*(arrays[name] for name in Outputs._fields)))
    if not reference.inputs.size:
        raise _damaged(phrase("bundle-has-no-reference"))
    side_px, classes = manifest.preprocessing.size_px, len(manifest.classes)
    if (reference.inputs.shape[1:2], reference.outputs.logits.shape[1:]) != (
        (side_px,),
        (classes,),
    ):
        raise _damaged(phrase("bundle-graph-differs", classes=classes, side_px=side_px))
    return reference
