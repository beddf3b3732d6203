import pytest

from herbx_cloud.labelling.pool.pools import Pool
from herbx_store.store import Store


@pytest.fixture
def store(tmp_path):
    store = Store.in_folder(tmp_path / "store")
    yield store
    store.close()


@pytest.fixture
def pool(store):
    return Pool.declare(store, ["real", "fake"], "real")
