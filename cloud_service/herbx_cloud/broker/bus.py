"""A cloud process's connection to the broker. It reconnects by itself and queues nothing out."""

import logging
import socket
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from herbx_cloud.authority import SERVICE_LOGIN
from herbx_cloud.cloud import Cloud

log = logging.getLogger(__name__)

BATCH_MESSAGES = 200


class Bus:
    def __init__(self, cloud: Cloud, topic: str) -> None:
        self.subscribed = threading.Event()
        self.subscriptions = 0
        """Grows with each connection, after which the broker may have forgotten everything."""
        self._complained = False
        self._inbox: SimpleQueue[MQTTMessage] = SimpleQueue()
        client = Client(CallbackAPIVersion.VERSION2, f"cloud-{uuid.uuid4().hex}", manual_ack=True)
        client.tls_set_context(cloud.authority.client_context())
        client.username_pw_set(SERVICE_LOGIN, cloud.authority.password(SERVICE_LOGIN))
        client.reconnect_delay_set(1, 2)
        client.on_connect = lambda *_: self._connected(topic)
        client.on_subscribe = lambda *_: self._subscribed()
        client.on_disconnect = lambda *_: self.subscribed.clear()
        client.on_connect_fail = lambda *_: self._complain()
        client.on_message = lambda _client, _data, message: self._keep(message)
        broker = cloud.settings.broker
        if broker.kind == "embedded":
            client.connect_async(cloud.settings.listen, broker.port)
        else:
            client.connect_async(broker.service_host, broker.service_port)
        self._client = client
        client.loop_start()

    @contextmanager
    def batch(self, wait_s: float) -> Iterator[list[tuple[str, bytes]]]:
        """The waiting topics and contents. The broker holds back more until these are done."""
        messages = []
        with suppress(Empty):
            messages.append(self._inbox.get(timeout=wait_s))
            while len(messages) < BATCH_MESSAGES:
                messages.append(self._inbox.get_nowait())
        try:
            yield [(message.topic, bytes(message.payload)) for message in messages]
        finally:  # Even after a failure: it is the station that tries again, not the broker.
            for message in messages:
                self._client.ack(message.mid, message.qos)

    def publish(self, topic: str, content: str | bytes, *, retain: bool = False) -> None:
        self._client.publish(topic, content, retain=retain)

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _keep(self, message: MQTTMessage) -> None:
        # The broker holds back only what awaits an acknowledgement, so the rest could fill memory.
        if message.qos or self._inbox.qsize() < BATCH_MESSAGES:
            self._inbox.put(message)

    def _connected(self, topic: str) -> None:
        if isinstance(opened := self._client.socket(), socket.socket):
            opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._client.subscribe(topic, qos=1)

    def _complain(self) -> None:
        if not self._complained:
            log.warning(
                "cannot reach the broker at %s:%s, or it has another keys/identity: still trying",
                self._client.host,
                self._client.port,
            )
        self._complained = True

    def _subscribed(self) -> None:
        self._complained = False
        self.subscriptions += 1
        self.subscribed.set()
