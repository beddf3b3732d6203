"""Packets, or their receipts, in a file that is carried by hand.

A parcel is sealed with its station's password, so that a stick can neither speak for a station
nor make one believe that its records were stored.
"""

import hmac
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

from herbx_base.errors import RefusedError
from herbx_base.phrases import phrase
from herbx_protocol.message import Versioned

PARCEL_SUFFIX = ".parcel"
RECEIPTS_SUFFIX = ".receipts"
MAX_PARCEL_BYTES = 64_000_000


class ParcelLabel(Versioned):
    """A parcel's second line."""

    called = phrase("called-parcel")

    login: str
    lengths: tuple[int, ...]
    """Of each item that follows."""


def seal(login: str, password: str, contents: Sequence[bytes]) -> bytes:
    label = ParcelLabel(login=login, lengths=tuple(map(len, contents)))
    sealed = b"".join((label.model_dump_json().encode(), b"\n", *contents))
    return _mac(password, sealed) + b"\n" + sealed


def unseal(parcel: bytes, password_of: Callable[[str], str]) -> tuple[str, list[bytes]]:
    """The login and the contents. Raises `RefusedError` unless the seal is that login's."""
    mac, _, sealed = parcel.partition(b"\n")
    line, _, body = sealed.partition(b"\n")
    try:
        label = ParcelLabel.model_validate_json(line)
    except ValueError as error:
        raise RefusedError("parcel-damaged") from error
    if not hmac.compare_digest(mac, _mac(password_of(label.login), sealed)):
        raise RefusedError("parcel-seal-wrong")
    bounds = pairwise(accumulate(label.lengths, initial=0))
    return label.login, [body[start:end] for start, end in bounds]


def _mac(password: str, content: bytes) -> bytes:
    return hmac.new(password.encode(), content, "sha256").hexdigest().encode()
