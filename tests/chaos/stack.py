"""The production stack and its stations, as processes on loopback."""

import errno
import os
import shutil
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

import httpx2
import psycopg
from sqlalchemy import func, select

from herbx_base.errors import UnavailableError
from herbx_cloud.cloud import Cloud
from herbx_edge.client import AgentClient
from herbx_edge.uplink.identity import Identity
from herbx_store.schema.records import packets, trays
from tests.chaos.processes import Supervised
from tests.chaos.proxy import Link
from tests.support.cloud import configure, token
from tests.support.releases import PASSPHRASE
from tests.support.services import S3_KEYS, free_ports, postgres_cluster, s3, wait_for

STATIONS, INGEST_WORKERS, VOLUME_MB = 3, 2, 128
HERBX = [sys.executable, "-m", "herbx"]
_LOCAL, _DIALLED = "127.0.0.1", "127.0.0.2"
"""The cloud listens on one address, and stations dial the other, where the links are."""


class Stack:
    """Everything ends when `exits` closes. Needs a mount namespace of its own."""

    def __init__(self, folder, logs, exits, *, early_receipts):
        os.environ |= S3_KEYS | {"HERBX_APPROVAL_PASSPHRASE": PASSPHRASE}
        self._folder, self._logs, self._exits, self.processes = folder, logs, exits, {}
        self.home = folder / "cloud-home"
        _mount(Path("/dev/shm"), 256)  # Killed processes leave their shared memory there.
        mlflow_uri = self._start_mlflow()
        command, options, self._new_database = exits.enter_context(postgres_cluster())
        self.database = self.supervise("postgres", command, **options)
        s3_port = int(exits.enter_context(s3()).rpartition(":")[2])
        [s3_link_port] = free_ports(1)
        self.s3_link = self._link((_LOCAL, s3_link_port), s3_port)
        configure(
            self.home,
            "mosquitto",
            public_name=_DIALLED,
            mlflow_uri=mlflow_uri,
            s3_endpoint=f"http://{_LOCAL}:{s3_link_port}",
        )
        self._settings = (self.home / "cloud/cloud.toml").read_text()
        self._point_at_empty_stores()
        self.herbx("cloud", "init")
        self.cloud = Cloud.open(self.home)
        ports = (self.cloud.settings.port, self.cloud.settings.broker.port)
        self.links = [self._link((_DIALLED, port), port) for port in ports]
        worker = [sys.executable, "-m", "tests.chaos.hasty"] if early_receipts else HERBX
        self.broker, self.api = self._role("broker", "broker"), self._role("api", "api")
        self.workers = [self._role(f"ingest-{n}", "ingest", worker) for n in range(INGEST_WORKERS)]
        self.stations = [Station(self, folder / f"station-{n}") for n in range(STATIONS)]
        wait_for(lambda: httpx2.get(f"{mlflow_uri}/health", trust_env=False), 180, httpx2.HTTPError)

    def supervise(self, name, command, **options):
        process = Supervised(command, self._logs / f"{name}.log", **options)
        self.processes[name] = self._exits.enter_context(closing(process))
        return process

    def volume(self, folder):
        _mount(folder, VOLUME_MB)
        self._exits.callback(subprocess.run, ["umount", "--lazy", folder], check=True)

    def herbx(self, *words):
        with (self._logs / "commands.log").open("ab") as log:
            subprocess.run([*HERBX, *words], env=_at(self.home), stdout=log, stderr=log, check=True)

    def stored(self, table=packets):
        """How many rows there are, once the database answers."""

        def count():
            with self.cloud.store.read() as connection:
                return [connection.scalar(select(func.count()).select_from(table))]

        return wait_for(count, ignoring=UnavailableError)[0]

    def back_up(self):
        self.herbx("cloud", "backup", self._folder / "backups")

    def lose_and_restore(self):
        """The home, database and bucket are all replaced. Returns how many trays that undid."""
        with ExitStack() as down:
            for process in (self.broker, self.api, *self.workers):
                down.enter_context(process.killed())
            before = self.stored(trays)
            self.cloud.store.close()
            shutil.rmtree(self.home / "cloud")
            self._point_at_empty_stores()
            self.herbx("cloud", "restore", self._folder / "backups")
            self.cloud = Cloud.open(self.home)
            undone = before - self.stored(trays)
        self.herbx("cloud", "resume", "--confirm")
        return undone

    def _point_at_empty_stores(self):
        database = wait_for(self._new_database, ignoring=psycopg.OperationalError)
        stores = f'database = "{database}"\nobjects = "s3://herbx/{uuid.uuid4().hex}"\n'
        (self.home / "cloud").mkdir(exist_ok=True)
        (self.home / "cloud/cloud.toml").write_text(self._settings + stores)

    def _role(self, name, role, herbx=HERBX):
        return self.supervise(name, [*herbx, "cloud", "up", "--role", role], env=_at(self.home))

    def _link(self, address, port):
        return self._exits.enter_context(closing(Link(address, (_LOCAL, port))))

    def _start_mlflow(self):
        [port], folder = free_ports(1), self._folder
        command = [
            *(sys.executable, "-m", "mlflow", "server", f"--host={_LOCAL}", f"--port={port}"),
            f"--backend-store-uri=sqlite:///{folder}/mlflow.db",
            *(f"--artifacts-destination={folder}/artifacts", "--workers=1"),
        ]
        no_jobs = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        self.supervise("mlflow", command, cwd=folder, env=os.environ | no_jobs)
        return f"http://{_LOCAL}:{port}"


class Station:
    """A real agent with a volume and a clock of its own."""

    def __init__(self, stack, home):
        self.name, self.home, self._clock = home.name, home, home.with_suffix(".clock")
        stack.volume(home)
        text = token(stack.cloud, self.name)
        identity = wait_for(
            lambda: Identity.enrol(text, home / "agent/identity"), 120, UnavailableError
        )
        self.id = identity.device_id
        self.set_clock(time.time())
        faked = {
            "LD_PRELOAD": str(faketime_library()),
            "FAKETIME_TIMESTAMP_FILE": str(self._clock),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",
        }
        (home / "agent/agent.toml").write_text(
            "threads = 1\napi.port = 0\nupload.warn_below_mb = 16\nupload.refuse_below_mb = 4\n"
        )
        self.agent = stack.supervise(self.name, [*HERBX, "agent", "run"], env=_at(home) | faked)

    def status(self):
        return AgentClient(self.home).request("GET", "/status").json()

    def set_clock(self, unix_s):
        pending = self._clock.with_suffix(".next")
        pending.write_text(f"{unix_s - time.time():+.0f}\n")
        pending.replace(self._clock)

    def fill_disk(self, for_s):
        """To the last byte, and again whenever the agent makes room."""
        path, until_s = self.home / f"ballast-{uuid.uuid4().hex}", time.monotonic() + for_s
        with path.open("wb") as ballast:
            while time.monotonic() < until_s:
                try:
                    if free := shutil.disk_usage(self.home).free:
                        os.posix_fallocate(ballast.fileno(), path.stat().st_size, free)
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
                time.sleep(0.01)
        path.unlink()


def faketime_library():
    for found in Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"):
        return found
    raise SystemExit("libfaketime is not installed")


def _mount(folder, size_mb):
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size_mb}m", "tmpfs", folder], check=True)


def _at(home):
    return os.environ | {"HERBX_HOME": str(home)}
