"""How a station gets and keeps its identity. Its private key appears in none of these."""

import base64
import zlib

from pydantic import Field

from herbx_protocol.base import Id, Message, Name, Sha256
from herbx_protocol.errors import RefusedError

ENROL_ROUTE = "/devices/enrol"
RENEW_ROUTE = "/devices/renew"
_TOKEN_PREFIX = "herbx1_"


class Token(Message):
    """Carries the CA itself, so that even a station's first connection is verified."""

    url: str
    ca: str
    tuf_root_sha256: Sha256
    secret: str = Field(repr=False)

    def text(self) -> str:
        packed = zlib.compress(self.model_dump_json().encode(), 9)
        return _TOKEN_PREFIX + base64.urlsafe_b64encode(packed).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> "Token":
        """Forgives the line breaks and quotes that mail and chat add."""
        packed = "".join(text.split()).strip("\"'`“”‘’").removeprefix(_TOKEN_PREFIX)
        try:
            inflater = zlib.decompressobj()
            content = inflater.decompress(base64.urlsafe_b64decode(packed + "=="), 100_000)
            if not inflater.eof:
                raise ValueError("cut short")
            return cls.model_validate_json(content)
        except (ValueError, zlib.error) as error:
            raise RefusedError(
                f"this is not a whole enrolment token: paste all of it, from {_TOKEN_PREFIX} on"
            ) from error


class EnrolRequest(Message):
    secret: str = Field(repr=False)
    csr: str


class RenewRequest(Message):
    """Rests on the station's key alone, so that neither expiry nor a clock can stand in its way."""

    certificate: str
    csr: str
    """For the same key, or for the one that is to replace it."""
    signature: str
    """Of `csr`, by the certificate's key: ECDSA with SHA-256, as hexadecimal DER."""


class Credentials(Message):
    """The answer to a renewal. It may move the station to another address or CA."""

    device_id: Id
    site: Name
    login: str
    """The certificate's common name: the device's id and the start of its key's hash."""
    password: str = Field(repr=False)
    """For what cannot see a client certificate: HTTPS, the embedded broker and parcels."""
    certificate: str
    ca: str
    url: str
    broker_host: str
    broker_port: int
    change_key: bool = False
    """The operator asks for a new key."""


class Enrolment(Message):
    credentials: Credentials
    tuf_root: str
