"""How a station gets and keeps its identity. Its private key appears in none of these."""

import base64
import re
import zlib

from pydantic import Field

from herbx_base.errors import RefusedError
from herbx_base.phrases import phrase
from herbx_protocol.message import Id, Message, Name, Sha256, Versioned, check_format

ENROL_ROUTE = "/devices/enrol"
RENEW_ROUTE = "/devices/renew"
TOKEN_FORMAT = 1
_TOKEN_PREFIX = f"herbx{TOKEN_FORMAT}_"


class Token(Message):
    """Carries the CA itself, so that even a station's first connection is verified."""

    url: str
    """Of the cloud's HTTPS routes."""
    ca: str
    """The fleet's CA certificate, as PEM."""
    tuf_root_sha256: Sha256
    """Of the UTF-8 text of the `tuf_root` that enrolment will answer with."""
    secret: str = Field(repr=False)

    def text(self) -> str:
        packed = zlib.compress(self.model_dump_json().encode(), 9)
        return _TOKEN_PREFIX + base64.urlsafe_b64encode(packed).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> "Token":
        """Forgives the line breaks and quotes that mail and chat add."""
        packed = "".join(text.split()).strip("\"'`“”‘’")
        if prefix := re.match("herbx([0-9]{1,9})_", packed):
            check_format(phrase("called-token"), int(prefix[1]), TOKEN_FORMAT)
            packed = packed[prefix.end() :]
        try:
            inflater = zlib.decompressobj()
            content = inflater.decompress(base64.urlsafe_b64decode(packed + "=="), 100_000)
            if not inflater.eof:
                raise ValueError("cut short")
            return cls.model_validate_json(content)
        except (ValueError, zlib.error) as error:
            raise RefusedError("token-not-whole", prefix=_TOKEN_PREFIX) from error


class EnrolRequest(Versioned):
    """Only the key that first used a token may use it again, as after a lost answer."""

    called = phrase("called-enrol-request")

    secret: str = Field(repr=False)
    """The token's."""
    csr: str
    """A PEM certificate request for the station's P-256 key, with any subject."""


class RenewRequest(Versioned):
    """Rests on the station's key alone, so that neither expiry nor a clock can stand in its way."""

    called = phrase("called-renew-request")

    certificate: str
    """The station's latest, expired or not."""
    csr: str
    """For the same key, or for the one that is to replace it."""
    signature: str
    """Of `csr`, by the certificate's key: ECDSA with SHA-256, as hexadecimal DER."""


class Credentials(Versioned):
    """The answer to a renewal. It may move the station to another address or CA."""

    called = phrase("called-identity")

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


class Enrolment(Versioned):
    """The answer to a request to enrol."""

    called = phrase("called-identity")

    credentials: Credentials
    tuf_root: str
    """The TUF root to trust, as JSON text."""
