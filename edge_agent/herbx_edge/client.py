"""How commands reach the agent that is running in a home."""

from pathlib import Path
from typing import Any

import httpx2

from herbx_edge.home import AgentHome
from herbx_protocol.errors import RefusedError, UnavailableError


class AgentClient:
    """Raises `UnavailableError` if no agent is running, and the agent's own error if it refuses."""

    def __init__(self, herbx_home: Path) -> None:
        address = AgentHome(herbx_home).address()
        if address is None:
            raise UnavailableError(
                f"no agent is running in {herbx_home}: start one with `herbx agent run`"
            )
        self.url = address.url
        headers = {"Authorization": f"Bearer {address.credential}"} if address.credential else {}
        self._http = httpx2.Client(base_url=self.url, headers=headers, timeout=300, trust_env=False)

    def request(self, method: str, path: str, **options: Any) -> httpx2.Response:
        """`options` are httpx's `params`, `json` or `content`. A None parameter is left out."""
        params = {k: v for k, v in options.pop("params", {}).items() if v is not None}
        try:
            response = self._http.request(method, path, params=params, **options)
        except httpx2.TransportError as error:
            raise UnavailableError(f"the agent at {self.url} does not answer: {error}") from error
        if response.is_error:
            family = UnavailableError if response.is_server_error else RefusedError
            raise family(response.json()["error"])
        return response
