"""The parameters that the API's routes and the screen's share."""

from typing import Annotated

from fastapi import Depends, Path, Request

from herbx_edge.agent import Agent


async def _agent(request: Request) -> Agent:
    agent: Agent = request.app.state.agent
    return agent


TheAgent = Annotated[Agent, Depends(_agent)]
Number = Annotated[int, Path(ge=1, le=10**9)]
"""Of a tray or a seed."""
