import pytest

from tests.edge.updates.versions import V1


@pytest.fixture
def station(fleet):
    """Serving version 1."""
    station = fleet.station()
    fleet.release(V1)
    station.update_to(1)
    return station
