import pytest

from herbx_cloud.labelling.pool.pools import Pool
from herbx_registry.registry import Registry
from herbx_registry.signing import keys
from tests.support.cloud import new_cloud
from tests.support.lot_uploads import Uploader
from tests.support.needs import program
from tests.support.releases import Fleet
from tests.support.services import free_ports, new_bucket, new_database


@pytest.fixture(autouse=True)
def deployed(request, monkeypatch):
    """With `--deployed`, a test's cloud uses PostgreSQL and Mosquitto, and its console HTTPS."""
    if not request.config.getoption("--deployed"):
        return
    program("mosquitto")
    settings = {"DATABASE": new_database(), "BROKER__KIND": "mosquitto"}
    settings |= zip(["PORT", "BROKER__PORT", "BROKER__SERVICE_PORT"], free_ports(3), strict=True)
    settings |= {"CONSOLE__PORT": 0, "CONSOLE__CERTIFICATE": "keys/identity/server.pem"}
    for name, value in settings.items():
        monkeypatch.setenv(f"HERBX_CLOUD_{name}", str(value))


@pytest.fixture
def cloud(request, herbx_home, monkeypatch):
    """On SQLite and a folder, unless a parameter names "postgresql", "s3" or both."""
    servers = getattr(request, "param", "")
    settings = {"database": new_database()} if "postgresql" in servers else {}
    settings |= new_bucket(monkeypatch) if "s3" in servers else {}
    cloud = new_cloud(herbx_home, **settings)
    yield cloud
    cloud.store.close()


@pytest.fixture
def store(cloud):
    return cloud.store


@pytest.fixture
def pool(store):
    return Pool.declare(store, ["real", "fake"], "real")


@pytest.fixture
def station(cloud):
    return Uploader(cloud)


@pytest.fixture
def no_mirror(monkeypatch):
    """Approvals are not mirrored to MLflow, which takes seconds to start."""
    monkeypatch.setattr(Registry, "mirror", lambda self: None)


@pytest.fixture
def quick_keys(monkeypatch):
    """Passphrases are not stretched, so only this process can open the keys."""
    monkeypatch.setattr(keys, "_stretch", lambda passphrase, keyid: (keyid + passphrase).encode())


@pytest.fixture
def fleet(herbx_home, no_mirror, quick_keys, monkeypatch):
    """Its gates are content with the few seeds of `fill_pool` and `fill_library`."""
    monkeypatch.setenv("HERBX_CLOUD_GATES__MIN_SPECIMENS", "5")
    with Fleet(herbx_home) as fleet:
        yield fleet
