"""The three signing keys, as files that only their owner can read.

A file is named after its key, so a rotation that dies halfway overwrites nothing. The root and
approval keys are made before anyone can be asked for a passphrase, and are encrypted by the first
one given; they sign nothing for a person without one.
"""

import hashlib
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from securesystemslib.signer import CryptoSigner

from herbx_protocol.errors import RefusedError
from herbx_store.objects import FolderObjects

KeyRole = Literal["root", "approval", "online"]


@dataclass(frozen=True)
class Keyring:
    folder: Path

    def path(self, role: KeyRole, keyid: str) -> Path:
        return self.folder / f"{role}-{keyid[:12]}.pem"

    def create(self, role: KeyRole, passphrase: str | None = None) -> CryptoSigner:
        key = Ed25519PrivateKey.generate()
        signer = CryptoSigner(key)
        self._save(role, signer.public_key.keyid, key, passphrase)
        return signer

    def is_encrypted(self, role: KeyRole, keyid: str) -> bool:
        return b"ENCRYPTED" in self._read(role, keyid)

    def signer(self, role: KeyRole, keyid: str, passphrase: str | None = None) -> CryptoSigner:
        """Encrypts the key with `passphrase` if it has none yet."""
        if role != "online" and not passphrase:
            raise RefusedError(f"the {role} key needs a passphrase, and an empty one was given")
        encrypted = self.is_encrypted(role, keyid)
        password = _stretch(passphrase, keyid) if passphrase and encrypted else None
        try:
            key = serialization.load_pem_private_key(self._read(role, keyid), password)
        except (ValueError, TypeError) as error:
            raise RefusedError(f"wrong passphrase for {self.path(role, keyid)}") from error
        if not isinstance(key, Ed25519PrivateKey) or CryptoSigner(key).public_key.keyid != keyid:
            raise RefusedError(f"{self.path(role, keyid)} is not this fleet's {role} key")
        if passphrase and not encrypted:
            self._save(role, keyid, key, passphrase)
        return CryptoSigner(key)

    def _read(self, role: KeyRole, keyid: str) -> bytes:
        try:
            return self.path(role, keyid).read_bytes()
        except FileNotFoundError:
            raise RefusedError(
                f"this needs the {role} key: put it back at {self.path(role, keyid)}"
            ) from None

    def _save(
        self, role: KeyRole, keyid: str, key: Ed25519PrivateKey, passphrase: str | None
    ) -> None:
        encryption = (
            serialization.BestAvailableEncryption(_stretch(passphrase, keyid))
            if passphrase
            else serialization.NoEncryption()
        )
        pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
        )
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        FolderObjects(self.folder).put(self.path(role, keyid).name, pem)
        self.path(role, keyid).chmod(0o600)


def _stretch(passphrase: str, keyid: str) -> bytes:
    # PEM's own key derivation is too quick to slow a guesser. Keyboards differ in how they
    # compose Hangul and accents.
    typed = unicodedata.normalize("NFC", passphrase).encode()
    stretched = hashlib.scrypt(typed, salt=keyid.encode(), n=2**15, r=8, p=1, maxmem=2**26)
    return stretched.hex().encode()
