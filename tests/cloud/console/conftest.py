import pytest
from argon2 import PasswordHasher

from herbx_cloud.console import accounts
from herbx_cloud.console.app import build_console


@pytest.fixture(autouse=True)
def quick_hashes(monkeypatch, quick_keys):
    monkeypatch.setattr(accounts, "_hasher", PasswordHasher(1, 64, 1))


@pytest.fixture
def app(cloud):
    return build_console(cloud)
