"""amqtt inside the cloud's process, on loopback, holding stations to the same rules as Mosquitto.

amqtt cannot see who a certificate names, so here a station also gives its login and password.
"""

import asyncio
import logging
import ssl
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from amqtt.broker import Broker
from amqtt.contexts import Action, ListenerConfig
from amqtt.errors import BrokerError
from amqtt.plugins.base import BaseAuthPlugin, BaseTopicPlugin
from amqtt.session import Session

from herbx_base.errors import UnavailableError
from herbx_cloud.authority import SERVICE_LOGIN, device_of
from herbx_cloud.cloud import Cloud
from herbx_cloud.fleet.membership import admitted_logins
from herbx_protocol import topics


class EmbeddedBroker:
    def __init__(self, cloud: Cloud) -> None:
        logging.getLogger("amqtt").setLevel(logging.CRITICAL)  # It logs every dropped connection.
        logging.getLogger("transitions").setLevel(logging.WARNING)
        self._cloud = cloud
        self.step()
        self._loop = asyncio.new_event_loop()
        try:
            with ThreadPoolExecutor(1) as apart:  # The caller's thread may be running another loop.
                self._broker = apart.submit(self._loop.run_until_complete, self._start()).result()
        except BrokerError as error:
            self._loop.close()
            raise UnavailableError("broker-would-not-start", cause=error.__cause__) from error
        self._thread = threading.Thread(target=self._loop.run_forever, name="broker", daemon=True)
        self._thread.start()

    def step(self) -> None:
        self._logins = admitted_logins(self._cloud.store)

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result(30)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def admits(self, session: Session) -> bool:
        login = session.username or ""
        if not self._cloud.authority.accepts(login, session.password or ""):
            return False
        self.step()  # It may have enrolled a moment ago.
        return login == SERVICE_LOGIN or (
            session.client_id == login
            and self.allows(login, session.will_topic or topics.status(device_of(login)), True)
        )

    def allows(self, login: str, topic: str, writing: bool) -> bool:
        own = topics.written_by if writing else topics.read_by
        return login == SERVICE_LOGIN or (login in self._logins and topic in own(device_of(login)))

    async def _start(self) -> Broker:
        settings, authority = self._cloud.settings, self._cloud.authority
        host = f"[{settings.listen}]" if ":" in settings.listen else settings.listen
        listener = {
            "bind": f"{host}:{settings.broker.port}",
            "ssl": True,
            "cafile": str(authority.ca_file),
            "certfile": str(authority.server_file),
            "keyfile": str(authority.server_file),
        }
        # amqtt copies its configuration deeply, and a function is copied as itself.
        plugins = {
            f"{__name__}.{plugin.__name__}": {"broker": lambda: self} for plugin in (_Door, _Topics)
        }
        broker = _Broker({"listeners": {"default": listener}, "plugins": plugins})
        await broker.start()
        return broker

    async def _shut_down(self) -> None:
        await self._broker.shutdown()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)


class _Subscriptions(dict[str, list[Any]]):
    """amqtt awaits while it walks these, and would drop a message if a station joined meanwhile."""

    def __iter__(self) -> Iterator[str]:
        return iter([*self.keys()])

    def items(self) -> Any:
        return [(topic, [*self[topic]]) for topic in self]


class _Broker(Broker):  # type: ignore[misc]
    async def start(self) -> None:
        await super().start()
        self._subscriptions = _Subscriptions()

    @staticmethod
    def _create_ssl_context(listener: ListenerConfig) -> ssl.SSLContext:
        context: ssl.SSLContext = Broker._create_ssl_context(listener)
        context.verify_mode = ssl.CERT_REQUIRED
        return context


class _Door(BaseAuthPlugin):  # type: ignore[misc]
    @dataclass
    class Config:
        broker: Any

    async def authenticate(self, *, session: Session) -> bool:
        broker: EmbeddedBroker = self._get_config_option("broker")()
        return broker.admits(session)


class _Topics(BaseTopicPlugin):  # type: ignore[misc]
    Config = _Door.Config

    async def topic_filtering(
        self, *, session: Session | None = None, topic: str | None = None, action: Any = None
    ) -> bool:
        broker: EmbeddedBroker = self._get_config_option("broker")()
        login = session.username if session else None
        return broker.allows(login or "", topic or "", action == Action.PUBLISH)
