"""A real cloud in this process, on free ports, and stations that are only an outbox and uplink."""

import json
import threading
import uuid
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from herbx_cloud.cloud import Cloud
from herbx_cloud.fleet.membership import make_tokens
from herbx_cloud.service import Service
from herbx_cloud.settings import CloudSettings
from herbx_edge.uplink.identity import Identity
from herbx_edge.uplink.outbox import Outbox
from herbx_edge.uplink.sender import Uplink
from herbx_protocol.status import DeviceStatus
from herbx_store.schema.base import now
from herbx_store.schema.devices import devices
from herbx_store.store import Store
from tests.support.needs import program
from tests.support.services import free_ports, wait_for

PASSPHRASE = "correct horse"


def configure(home, broker="embedded", **settings):
    """Write `home`'s cloud.toml with free ports, so that `herbx` commands can use it too."""
    if broker == "mosquitto":
        program("mosquitto")
    port, broker_port, service_port = free_ports(3)
    settings |= {"port": port, "broker.kind": broker, "console.port": 0}
    settings |= {"broker.port": broker_port, "broker.service_port": service_port}
    (home / "cloud").mkdir(parents=True, exist_ok=True)
    lines = (f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
    (home / "cloud" / "cloud.toml").write_text("".join(lines))


def new_cloud(home, broker="embedded", **settings):
    configure(home, broker, **settings)
    return open_cloud(home)


def open_cloud(home):
    """A new SQLite file is copied, since migrating one takes longer than most tests run."""
    (folder := home / "cloud").mkdir(mode=0o700, parents=True, exist_ok=True)
    on_sqlite = CloudSettings.read(folder / "cloud.toml").database is None
    if on_sqlite and not (folder / "herbx.db").exists():
        (folder / "herbx.db").write_bytes(_empty_database())
    return Cloud.open(home)


@cache
def _empty_database():
    with TemporaryDirectory() as folder:
        Store.in_folder(Path(folder)).close()
        return Path(folder, "herbx.db").read_bytes()


@contextmanager
def serving(cloud, *roles):
    with Service(cloud, *[roles] if roles else []) as service:
        wait_for(service.is_connected)
        yield service


def token(cloud, site="Incheon", valid_for=timedelta(hours=1)):
    cloud.registry.make_keys(PASSPHRASE)
    return make_tokens(cloud, [site], valid_for)[0].text()


def enrol(cloud, folder, site="Incheon"):
    return Identity.enrol(token(cloud, site), folder)


def admit(store, site="Incheon"):
    """The id of a new device that has no key, for calling `ingest` without a broker."""
    device = {"id": uuid.uuid4().hex, "site": site, "key_sha256": ""}
    with store.write() as connection:
        connection.execute(devices.insert().values(**device, enrolled_at=now(), key_set_at=now()))
    return device["id"]


class Sender:
    """Uploads while it is entered."""

    def __init__(self, identity, folder, settings=None):
        self.identity = identity
        self.outbox = Outbox(folder, settings)
        self.announced = threading.Event()

    def __enter__(self):
        status = DeviceStatus(agent_version="test")
        self.uplink = Uplink(self.identity, self.outbox, lambda: status, self.announced.set)
        self.uplink.start()
        return self

    def __exit__(self, *_):
        self.uplink.stop()

    def drain(self):
        wait_for(lambda: not self.outbox.unsent(1))
