"""Calls on the `api` of a station that serves `red`."""

from herbx_protocol.plan import Approval
from tests.support.agents import SIGNED

CREDENTIAL = "0123456789abcdef"
LOT = {"reference": "L-1", "supplier": "Acme", "claim": "red", "sacks": 1, "limit": 0.2} | SIGNED


def ok(answer):
    assert answer.status_code == 200, answer.text
    return answer.json()


def open_lot(api, model=None, **changes):
    """Returns its path. The test needs `pins`."""
    params = {"model": model} if model else {}
    return f"/lots/{ok(api.post('/lots', params=params, json=LOT | changes))['id']}"


def models_of(api):
    return api.app.state.agent.station.models


def recall(api, sha256, *kept):
    """`kept` are the models that stay approved."""
    models_of(api).approve([Approval(**dict(each)) for each in kept], [sha256])
