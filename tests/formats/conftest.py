import json
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.services import free_ports

FIXTURES = sorted(Path(__file__).parent.glob("v[0-9]*"), key=lambda path: int(path.name[1:]))


@pytest.fixture(params=FIXTURES, ids=lambda path: path.name)
def stored(request, tmp_path):
    """A release's files, unpacked afresh, and what they held when it wrote them."""
    with tarfile.open(request.param / "stored.tar.xz") as archive:
        archive.extractall(folder := tmp_path / "stored", filter="data")
    expected = json.loads((request.param / "expected.json").read_bytes())
    return SimpleNamespace(folder=folder, home=folder / "home", expected=expected)


@pytest.fixture
def url(stored, monkeypatch):
    """Moves the stored cloud, and what its station knows of it, to ports that are free today."""
    port, broker_port = free_ports(2)
    monkeypatch.setenv("HERBX_CLOUD_PORT", str(port))
    monkeypatch.setenv("HERBX_CLOUD_BROKER__PORT", str(broker_port))
    path = stored.home / "agent" / "identity" / "identity.json"
    saved = json.loads(path.read_bytes())
    saved["credentials"] |= {"url": f"https://127.0.0.1:{port}", "broker_port": broker_port}
    path.write_text(json.dumps(saved))
    return saved["credentials"]["url"]
