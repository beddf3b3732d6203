"""A real agent whose cloud is out of reach, and a real cloud that serves releases."""

import shutil
import socket
from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient

from herbx_edge.agent import Agent
from herbx_edge.home import AgentHome
from herbx_edge.settings import AgentSettings
from herbx_edge.web.api import make_app
from tests.support.agents import give_pins
from tests.support.bundles import colour_bundle
from tests.support.cloud import enrol, new_cloud, serving
from tests.support.releases import Fleet, install


@pytest.fixture(scope="session")
def identity_folder(tmp_path_factory):
    home = tmp_path_factory.mktemp("cloud")
    cloud = new_cloud(home)
    with serving(cloud):
        enrol(cloud, home / "identity", "인천")
    with ExitStack() as stack:
        for port in (cloud.settings.port, cloud.settings.broker.port):  # Held, and refusing.
            held = stack.enter_context(socket.socket())
            held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            held.bind(("127.0.0.1", port))
        yield home / "identity"


@pytest.fixture
def home(herbx_home, identity_folder):
    home = AgentHome(herbx_home)
    shutil.copytree(identity_folder, home / "identity")
    install(home / "models", colour_bundle())
    return home


@pytest.fixture(scope="session")
def pin_files(tmp_path_factory):
    give_pins(folder := tmp_path_factory.mktemp("pins"))
    return folder


@pytest.fixture
def pins(herbx_home, pin_files):
    """Those of `give_pins`, which are slow to hash."""
    shutil.copytree(pin_files, AgentHome(herbx_home) / "", dirs_exist_ok=True)


@pytest.fixture
def start(home):
    """Starts an agent, after stopping the one before."""
    with ExitStack() as stack:

        def start(folder=(), **settings):
            stack.close()
            settings = {"threads": 1, "folder": {"settle_s": 0.02} | dict(folder)} | settings
            app = make_app(Agent(home, AgentSettings(**settings), stack))
            return stack.enter_context(TestClient(app, "http://localhost:8470"))

        start.stop = stack.close
        yield start


@pytest.fixture
def api(start):
    return start()


@pytest.fixture(scope="session")
def new_fleet(tmp_path_factory):
    """The home of a cloud that has made its keys, and done nothing else."""
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        return fleet.home


@pytest.fixture
def fleet(herbx_home, new_fleet):
    with Fleet(shutil.copytree(new_fleet, herbx_home, dirs_exist_ok=True)) as fleet:
        yield fleet
