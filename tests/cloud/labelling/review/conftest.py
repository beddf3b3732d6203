import pytest

from herbx_cloud.labelling.pool.pools import Pool
from tests.support.cloud import new_cloud


@pytest.fixture
def cloud(tmp_path):
    return new_cloud(tmp_path)


@pytest.fixture
def pool(cloud):
    return Pool.declare(cloud.store, ["real", "fake"], "real")
