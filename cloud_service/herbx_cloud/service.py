"""The running cloud: any of its roles in one process, each a thread around one repeated step."""

import logging
import resource
import socket
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

from herbx_base.errors import HerbxError, RefusedError, UnavailableError
from herbx_cloud.broker.bus import Bus
from herbx_cloud.cloud import Cloud
from herbx_cloud.fleet.devices import record_statuses
from herbx_cloud.fleet.diagnoses import Reminders
from herbx_cloud.fleet.drift import watch
from herbx_cloud.fleet.twins import Twins
from herbx_cloud.ingest.lot_rows import catch_up
from herbx_cloud.ingest.storing import Delivery, ingest
from herbx_protocol import topics
from herbx_store.restores import announcement, on_hold

if TYPE_CHECKING:
    from fastapi import FastAPI

    from herbx_cloud.console.start_pages import ThisMachine

log = logging.getLogger(__name__)

ROLES = ("broker", "api", "ingest")
_STUCK_AFTER_S = 300


class Service:
    """Enter and leave it on the main thread. A fleet runs one broker, one api and any ingests."""

    def __init__(
        self,
        cloud: Cloud,
        roles: Collection[str] = ROLES,
        train_command: Sequence[str] = (),
        machine: "ThisMachine | None" = None,
    ) -> None:
        if unknown := set(roles) - set(ROLES):
            raise RefusedError("cloud-role-unknown", role=min(unknown), roles=ROLES)
        if cloud.settings.broker.kind == "embedded" and set(roles) != set(ROLES):
            raise RefusedError("cloud-roles-need-mosquitto")
        self._cloud = cloud
        self._roles = roles
        self._train_command = train_command
        self._machine = machine
        self.console_url: str | None = None
        self._stack = ExitStack()
        self._buses: list[Bus] = []
        self._faults: dict[str, str] = {}
        self._stepped_at: dict[str, float] = {}

    def __enter__(self) -> "Service":
        # A station takes a descriptor in the broker and one in the api; the usual limit is 1,024.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 < soft < hard:
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))
        with ExitStack() as self._stack:
            self._stack.enter_context(self._cloud.in_use())
            self._cloud.remember_stores()
            self._cloud.certify_server()
            if "broker" in self._roles:
                self._start_broker()
            if "ingest" in self._roles:
                self._start_ingest()
            if "api" in self._roles:
                self._start_api()
                self._start_console()
                self._start_retraining()
                self._start_notices()
                self._start_tidying()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def faults(self) -> dict[str, str]:
        """What is wrong, by part."""
        faults = dict(self._faults)
        if not self.is_connected():
            faults["mqtt"] = "not connected to the broker"
        return faults

    def is_connected(self) -> bool:
        return all(bus.subscribed.is_set() for bus in self._buses)

    def is_alive(self) -> bool:
        """False if a step has hung, which a restart may cure. An outage elsewhere it would not."""
        return all(time.monotonic() - at < _STUCK_AFTER_S for at in [*self._stepped_at.values()])

    def _start_retraining(self) -> None:
        after_labels = self._cloud.settings.retrain_after_labels
        if after_labels is not None and self._train_command:
            from herbx_cloud.release.retraining import Retraining

            retraining = Retraining(self._cloud, after_labels, self._train_command)
            self._repeat("retraining", self._stack.enter_context(closing(retraining)).step, 120)

    def _start_notices(self) -> None:
        from herbx_cloud.ingest.recalled_lots import RecalledLots
        from herbx_cloud.lots.feed import give_positions
        from herbx_cloud.notices import delivery
        from herbx_cloud.notices.lookout import Lookout

        self._repeat("lot changes", lambda: give_positions(self._cloud.store), 5)
        self._repeat("recalled lots", RecalledLots(self._cloud.store).step, 5, may_last=True)
        self._repeat("lookout", Lookout(self._cloud).step, 5)
        self._repeat("notices", lambda: delivery.step(self._cloud), 1)

    def _start_tidying(self) -> None:
        from herbx_cloud.retention import Tidying

        stopping = threading.Event()
        self._repeat("tidying", Tidying(self._cloud, stopping.is_set).step, 60, may_last=True)
        self._stack.callback(stopping.set)

    def _start_broker(self) -> None:
        if self._cloud.settings.broker.kind == "embedded":
            from herbx_cloud.broker.embedded import EmbeddedBroker as Broker
        else:
            from herbx_cloud.broker.mosquitto import Mosquitto as Broker  # type: ignore[assignment]
        broker = self._stack.enter_context(closing(Broker(self._cloud)))
        self._repeat("broker", broker.step, 0.2)

    def _start_ingest(self) -> None:
        topic = topics.packets("+")
        if self._cloud.settings.broker.kind == "mosquitto":
            # Mosquitto lets anyone join a group and waste its share, so the name is a secret.
            topic = f"$share/{self._cloud.authority.password('ingest')}/{topic}"
        bus, limit = self._connect(topic), self._cloud.settings.station_bytes_per_day
        store, trust = self._cloud.store, self._cloud.authority.trust

        def step() -> None:
            with bus.batch(0.2) as messages:
                if messages:
                    deliveries = [Delivery(topics.device_of(at), sent) for at, sent in messages]
                    for device, receipts in ingest(store, deliveries, limit, trust).items():
                        content = receipts.model_dump_json(exclude_none=True)
                        bus.publish(topics.receipts(device), content)

        self._repeat("ingest", step, 0)
        self._repeat("older lots", lambda: catch_up(store), 5)

    def _start_api(self) -> None:
        from herbx_cloud.release.distribution import ReleaseLoop
        from herbx_cloud.station_api import build_api

        store = self._cloud.store
        releases = self._stack.enter_context(closing(ReleaseLoop(self._cloud)))
        settings, api = self._cloud.settings, build_api(self._cloud, self.faults)
        self._serve(api, settings.listen, settings.port, self._cloud.authority.server_file)
        bus = self._connect(topics.status("+"))
        announced_in, twins = 0, Twins()

        def hear() -> None:
            with bus.batch(0.2) as messages:
                if messages:
                    latest = {topics.device_of(at): sent for at, sent in messages}
                    record_statuses(store, latest, twins)

        def announce() -> None:
            nonlocal announced_in
            with store.read() as connection:
                held, news = on_hold(connection), announcement(connection)
            try:
                if not held and releases.step():
                    announced_in = 0
            finally:  # Stations upload only once welcomed, so a release's failure must not stop it.
                if announced_in != (subscription := bus.subscriptions):
                    bus.publish(topics.ANNOUNCEMENT, news.model_dump_json(), retain=True)
                    announced_in = subscription

        self._repeat("statuses", hear, 0)
        reminders = Reminders(store, lambda device: bus.publish(topics.requests(device), b"{}"))
        self._repeat("diagnoses", reminders.step, 1)
        self._repeat("drift", lambda: watch.step(store, most=50), 2)
        self._repeat("releases", announce, 0.5)

    def _start_console(self) -> None:
        from herbx_cloud.console.app import build_console

        cloud, settings = self._cloud, self._cloud.settings.console
        certificate = cloud.authority.server_file if settings.encrypted else None
        if settings.certificate is not None:
            certificate = cloud.folder / Path(settings.certificate).expanduser()
        console = build_console(cloud, self._train_command, self._machine)
        self._stack.callback(console.state.jobs.close)
        port = self._serve(console, settings.listen, settings.port, certificate)
        self.console_url = cloud.settings.console_url(port)

    def _serve(self, app: "FastAPI", address: str, port: int, certificate: Path | None) -> int:
        """Returns the port that it took."""
        import uvicorn

        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            listener = socket.create_server((address, port), family=family)
        except OSError as error:
            raise UnavailableError("cloud-cannot-listen", port=port, cause=error) from error
        self._stack.enter_context(listener)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = int(listener.getsockname()[1])
        config = uvicorn.Config(
            app,
            ssl_certfile=certificate,
            log_config=None,
            log_level="error",
            ws="none",
            lifespan="off",
        )
        try:
            config.load()
        except OSError as error:
            raise RefusedError("certificate-file-unreadable", path=certificate) from error
        server = uvicorn.Server(config)
        server.force_exit = True  # Idle stations would hold up a graceful exit, and all retry.
        thread = threading.Thread(target=server.run, args=([listener],), name="https", daemon=True)
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(setattr, server, "should_exit", True)
        return port

    def _connect(self, topic: str) -> Bus:
        bus = self._stack.enter_context(closing(Bus(self._cloud, topic)))
        self._buses.append(bus)
        return bus

    def _repeat(
        self, name: str, step: Callable[[], None], pause_s: float, may_last: bool = False
    ) -> None:
        stopping = threading.Event()

        def run() -> None:
            while not stopping.is_set():
                try:
                    step()
                    self._faults.pop(name, None)
                except Exception as error:
                    if self._faults.get(name) != str(error):
                        log.error("%s: %s", name, error, exc_info=not isinstance(error, HerbxError))
                    self._faults[name] = str(error)
                self._stepped_at[name] = inf if may_last else time.monotonic()
                stopping.wait(max(pause_s, 1) if name in self._faults else pause_s)

        self._stepped_at[name] = time.monotonic()
        thread = threading.Thread(target=run, name=name, daemon=True)
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(stopping.set)
