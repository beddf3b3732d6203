"""Three versions of one model, and how a station that refused the second must be."""

import pytest

from herbx_base.errors import HerbxError
from herbx_protocol.plan import TARGETS_ROUTE, bundle_target
from tests.support.bundles import colour_bundle, tray

V1, V2, V3 = (colour_bundle(seed=seed) for seed in (1, 2, 3))
V2_URL = TARGETS_ROUTE + bundle_target(V2.sha256)
TRAY = tray(3, 1)


def assert_still_serving_v1(station):
    for _ in ("now", "after a restart"):
        assert station.version() == 1
        verdicts = sorted(each.verdict for each in station.inspect(TRAY).predictions)
        assert verdicts == ["authentic"] * 3 + ["counterfeit"]
        station.restart()


def assert_refused(station, cause):
    with pytest.raises(HerbxError, match=cause):
        station.updater.check()
    assert not station.models.slots.path(V2.sha256).exists()
    assert_still_serving_v1(station)
