"""The three signing keys, as files that only their owner can read.

A file is named after its key, so a rotation that dies halfway overwrites nothing. The root and
approval keys never reach the disk without a passphrase.
"""

import hashlib
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from securesystemslib.signer import CryptoSigner

from herbx_base.errors import RefusedError
from herbx_store.objects import FolderObjects

KeyRole = Literal["root", "approval", "online"]
MIN_PASSPHRASE = 12
"""Whoever has a backup can guess at it without limit."""


class WrongPassphraseError(RefusedError):
    """The key is there, and does not open."""


@dataclass(frozen=True)
class Keyring:
    folder: Path

    def path(self, role: KeyRole, keyid: str) -> Path:
        return self.folder / f"{role}-{keyid[:12]}.pem"

    def create(self, role: KeyRole, passphrase: str) -> CryptoSigner:
        """The online key signs unattended, so it ignores `passphrase`."""
        key = Ed25519PrivateKey.generate()
        signer = CryptoSigner(key)
        keyid = signer.public_key.keyid
        encryption: serialization.KeySerializationEncryption = serialization.NoEncryption()
        if role != "online":
            if len(passphrase.strip()) < MIN_PASSPHRASE:
                raise RefusedError("passphrase-too-short", least=MIN_PASSPHRASE)
            encryption = serialization.BestAvailableEncryption(_stretch(passphrase, keyid))
        pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
        )
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        FolderObjects(self.folder).put(self.path(role, keyid).name, pem)
        self.path(role, keyid).chmod(0o600)
        return signer

    def signer(self, role: KeyRole, keyid: str, passphrase: str = "") -> CryptoSigner:
        path = self.path(role, keyid)
        password = None if role == "online" else _stretch(passphrase, keyid)
        try:
            key = serialization.load_pem_private_key(path.read_bytes(), password)
        except FileNotFoundError:
            raise RefusedError("signing-key-missing", role=role, path=path) from None
        except (ValueError, TypeError) as error:
            if password is None:
                raise RefusedError("signing-key-damaged", path=path) from error
            raise WrongPassphraseError("passphrase-wrong-for-key", path=path) from error
        if not isinstance(key, Ed25519PrivateKey) or CryptoSigner(key).public_key.keyid != keyid:
            raise RefusedError("signing-key-foreign", role=role, path=path)
        return CryptoSigner(key)


def _stretch(passphrase: str, keyid: str) -> bytes:
    # PEM's own key derivation is too quick to slow a guesser. Keyboards differ in how they
    # compose Hangul and accents.
    typed = unicodedata.normalize("NFC", passphrase).encode(errors="surrogatepass")
    stretched = hashlib.scrypt(typed, salt=keyid.encode(), n=2**15, r=8, p=1, maxmem=2**26)
    return stretched.hex().encode()
