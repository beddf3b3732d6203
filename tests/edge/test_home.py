"""The locks on an agent's folder. The first release takes them with `flock` itself."""

import fcntl
from concurrent.futures import ThreadPoolExecutor

import pytest

from herbx_base.errors import RefusedError
from herbx_edge.home import Address, AgentHome

ADDRESS = Address("http://127.0.0.1:8470", "0123456789abcdef")


def test_agents_of_this_release_and_the_first_exclude_each_other(tmp_path):
    home = AgentHome(tmp_path)
    with home.held(), (home / "lock").open("a") as file, pytest.raises(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with (home / "lock").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(RefusedError, match="already running"), home.held():
            pass


def test_commands_that_ask_at_once_get_an_address_only_while_its_agent_runs(tmp_path):
    home = AgentHome(tmp_path)

    def answers():
        with ThreadPoolExecutor(4) as pool:
            return set(pool.map(lambda _: home.address(), range(400)))

    assert answers() == {None}
    with home.held(), home.announced(ADDRESS):
        assert answers() == {ADDRESS}
        with (home / "address.json").open() as file, pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    assert answers() == {None}
