"""Run the agent and its API until SIGINT or SIGTERM, under systemd's watchdog if there is one."""

import asyncio
import logging
import signal
import socket
import sys
from contextlib import ExitStack

import uvicorn

from herbx_base import systemd
from herbx_base.errors import UnavailableError
from herbx_edge.agent import Agent
from herbx_edge.home import Address, AgentHome
from herbx_edge.memory import Trimmer
from herbx_edge.settings import AgentSettings, ApiSettings
from herbx_edge.web.api import make_app

logger = logging.getLogger(__name__)

_TICK_S = 1
_LOCAL_NAMES = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def serve(home: AgentHome) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # Uvicorn raises them again once it has stopped.
        signal.signal(number, lambda *_: sys.exit(0))
    settings, trimmer = AgentSettings.of(home), Trimmer()
    with ExitStack() as stack:
        stack.enter_context(home.held())
        listener = stack.enter_context(_listen(settings.api))
        agent = Agent(home, settings, stack)
        address = _address(listener, settings.api)
        stack.enter_context(home.announced(address))
        logger.info(
            "station %s at %s serves %s", agent.identity.device_id, agent.identity.site, address.url
        )
        _Server(agent, trimmer).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, agent: Agent, trimmer: Trimmer) -> None:
        config = uvicorn.Config(
            make_app(agent),
            log_config=None,
            log_level="warning",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=20,
        )
        super().__init__(config)
        self._agent, self._trimmer = agent, trimmer

    async def main_loop(self) -> None:
        """In place of Uvicorn's, which wakes ten times a second."""
        systemd.notify("READY=1")
        fault = None
        while not self.should_exit:
            known, fault = fault, self._agent.fault()
            if fault is None:
                systemd.notify("WATCHDOG=1")
            elif fault != known:
                logger.error("the agent needs a restart: %s", fault)
            self._trimmer.tick()
            await asyncio.sleep(_TICK_S)
        systemd.notify("STOPPING=1")


def _listen(api: ApiSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in api.host else socket.AF_INET
    try:
        listener = socket.create_server((api.host, api.port), family=family)
    except OSError as error:
        raise UnavailableError(
            "agent-cannot-listen", host=api.host, port=api.port, cause=error.strerror
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener


def _address(listener: socket.socket, api: ApiSettings) -> Address:
    bound, port, *_ = listener.getsockname()
    host = _LOCAL_NAMES.get(bound, bound)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    return Address(url, api.credential.get_secret_value() if api.credential else None)
