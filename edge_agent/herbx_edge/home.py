"""The agent's folder. One agent holds it at a time, and says there where its API listens."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from herbx_base.errors import RefusedError


class Address(NamedTuple):
    url: str
    credential: str | None


@dataclass(frozen=True)
class AgentHome:
    herbx_home: Path

    def __truediv__(self, name: str | Path) -> Path:
        return self.herbx_home / "agent" / name

    @contextmanager
    def held(self) -> Iterator[None]:
        """The kernel lets go of the lock however the process ends."""
        lock = self / "lock"
        lock.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with lock.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise RefusedError(
                    f"an agent is already running in {lock.parent}: "
                    "stop it, or give this one another HERBX_HOME"
                ) from None
            yield

    @contextmanager
    def announced(self, address: Address) -> Iterator[None]:
        """Written over the last one, so that an agent can start on a full disk and drain it."""
        with os.fdopen(os.open(self / "address.json", os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
            json.dump(address._asdict(), file)
            file.truncate()
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def address(self) -> Address | None:
        """None unless the agent that announced it still runs: another may have its port by now."""
        try:
            with (self / "address.json").open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return Address(**json.load(file))
        except FileNotFoundError:
            pass
        return None
