"""The part of a library's bundle that an update need not send again.

A library's archive starts with its encoder, so two bundles with one encoder start with the same
bytes. A station copies those from a bundle that it has, and checks the whole file as ever.
"""

import hashlib
import io
import zipfile

from pydantic import PositiveInt

from herbx_protocol.message import Message, Sha256

GRAPH_MEMBERS = ("weights.pb", "fp32.pb", "fp16.pb")


class EncoderPart(Message):
    sha256: Sha256
    """Of the bundle's first `length` bytes."""
    length: PositiveInt


def encoder_part(bundle_content: bytes) -> EncoderPart | None:
    """None unless the graph lies whole before every other member, as it does not in format 1."""
    members = zipfile.ZipFile(io.BytesIO(bundle_content)).infolist()
    graph = [each for each in members if each.filename in GRAPH_MEMBERS]
    length = min((each.header_offset for each in members if each not in graph), default=0)
    if not graph or any(each.header_offset + each.compress_size > length for each in graph):
        return None
    return EncoderPart(sha256=hashlib.sha256(bundle_content[:length]).hexdigest(), length=length)
