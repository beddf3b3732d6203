"""One MQTT connection of a station, from dialling to its end. It never reconnects."""

import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from herbx_base.errors import UnavailableError
from herbx_edge.uplink.identity import Identity
from herbx_protocol import topics

_KEEPALIVE_S = 120
_WELCOME_WITHIN_S = 15
_T = TypeVar("_T")


def check_broker(identity: Identity) -> None:
    """Raises `UnavailableError` unless TLS to the broker works. It displaces no running uplink."""
    address = host, port = identity.credentials.broker_host, identity.credentials.broker_port
    try:
        with socket.create_connection(address, 10) as plain:
            identity.tls_context().wrap_socket(plain, server_hostname=host).close()
    except OSError as error:
        raise UnavailableError(
            "uplink-broker-unreachable", broker=f"{host}:{port}", cause=error
        ) from error


class Connection:
    """paho's thread only fills the two queues and sets `wake`."""

    def __init__(self, identity: Identity, wake: threading.Event) -> None:
        self.credentials = given = identity.credentials
        self.inbox: deque[MQTTMessage] = deque()
        self.acknowledged: deque[int] = deque()
        self._wake = wake
        self._ended: str | None = None
        self._opened_at = self._subscribed_at = time.monotonic()
        self._broker = f"{given.broker_host}:{given.broker_port}"
        client = Client(CallbackAPIVersion.VERSION2, given.login, reconnect_on_failure=False)
        client.tls_set_context(identity.tls_context())
        client.username_pw_set(given.login, given.password)
        client.will_set(topics.status(given.device_id), b"", qos=1)
        client.on_socket_open = lambda _c, _u, opened: _send_at_once(opened)
        client.on_connect = lambda *_: self._subscribe()
        client.on_message = lambda _c, _u, message: self._note(self.inbox.append, message)
        client.on_publish = lambda _c, _u, mid, *_: self._note(self.acknowledged.append, mid)
        client.on_disconnect = lambda _c, _u, _f, why, _p: self._note(self._end, str(why))
        self._client = client

    def __enter__(self) -> "Connection":
        given = self.credentials
        try:
            self._client.connect(given.broker_host, given.broker_port, _KEEPALIVE_S)
        except OSError as error:
            raise UnavailableError(
                "uplink-broker-unreachable", broker=self._broker, cause=error
            ) from error
        self._client.loop_start()
        return self

    def __exit__(self, *_: object) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def publish(self, topic_of: Callable[[str], str], content: bytes) -> int:
        return self._client.publish(topic_of(self.credentials.device_id), content, qos=1).mid

    def check_open(self) -> None:
        if self._ended is not None:
            raise UnavailableError("uplink-closed", broker=self._broker, cause=self._ended)

    def await_welcome(self) -> None:
        """The broker admits a new station a moment after its enrolment, so ask again."""
        if time.monotonic() - self._opened_at > _WELCOME_WITHIN_S:
            raise UnavailableError("uplink-not-welcomed", broker=self._broker)
        if time.monotonic() - self._subscribed_at > 0.5 and self._client.is_connected():
            self._subscribe()

    def _subscribe(self) -> None:
        self._subscribed_at = time.monotonic()
        self._client.subscribe([(topic, 1) for topic in topics.read_by(self.credentials.device_id)])

    def _end(self, why: str) -> None:
        self._ended = why

    def _note(self, keep: Callable[[_T], None], event: _T) -> None:
        keep(event)
        self._wake.set()


def _send_at_once(opened: object) -> None:
    if isinstance(opened, socket.socket):
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
