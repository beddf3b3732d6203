"""The agent as a real process, with a real cloud."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta

import pytest
from sqlalchemy import select
from typer.testing import CliRunner

from herbx.cli.main import app
from herbx_base.errors import RefusedError, UnavailableError
from herbx_cloud.fleet.attention import conditions
from herbx_cloud.fleet.devices import list_devices, list_trays
from herbx_cloud.release import rollouts
from herbx_edge import doctor
from herbx_edge.client import AgentClient
from herbx_edge.home import AgentHome
from herbx_edge.uplink.identity import Identity
from herbx_registry.rollout.health import Limits
from herbx_store.schema.records import lots
from tests.edge.calls import CREDENTIAL, LOT
from tests.support.agents import SIGNED, agent_process, drain, jpeg, versions
from tests.support.books import Bench
from tests.support.bundles import colour_bundle, tray
from tests.support.cloud import PASSPHRASE, enrol, new_cloud, serving, token
from tests.support.releases import approved
from tests.support.services import wait_for


def herbx(*words):
    return CliRunner().invoke(app, ["agent", *map(str, words)], catch_exceptions=False).stdout


@pytest.fixture
def cloud(herbx_home):
    cloud = new_cloud(herbx_home)
    with serving(cloud):
        assert json.loads(herbx("enrol", token(cloud, "부산"), "--json"))["site"] == "부산"
        yield cloud


def record_in(cloud, lot_id):
    with cloud.store.read() as connection:
        return connection.scalar(select(lots.c.record).where(lots.c.id == lot_id))


def release(cloud, **options):
    version = approved(cloud.registry, colour_bundle(**options))
    rollouts.start(cloud, version, [], Limits(), "operator")
    return version


def test_a_station_whose_lamp_has_died_tells_the_cloud_until_it_judges_again(cloud, herbx_home):
    def troubles():
        [condition] = conditions(cloud, list_devices(cloud.store))
        return [(each.kind, str(each.said)) for each in condition.troubles]

    release(cloud)
    with agent_process(herbx_home) as (_, client):
        wait_for(lambda: versions(client) == [1] and not troubles())
        for _ in range(3):
            assert not client.request("GET", "/status").json()["warnings"]
            with pytest.raises(RefusedError):
                client.request("POST", "/trays", content=jpeg(tray(3, 1) // 30))
        wait_for(troubles)
        [(kind, said)] = troubles()
        assert (kind, "dark" in said) == ("refusing", True)
        client.request("POST", "/trays", content=jpeg(tray(3, 1)))
        wait_for(lambda: not troubles())


def test_trays_are_answered_throughout_an_update_and_all_arrive_despite_a_kill(cloud, herbx_home):
    release(cloud)
    answered, photo = [], jpeg(tray(3, 1))
    with agent_process(herbx_home) as (process, client), ThreadPoolExecutor(1) as pool:
        wait_for(lambda: versions(client) == [1])

        def inspect_until_killed():
            while True:
                answered.append(client.request("POST", "/trays", content=photo).json()["tray"])

        inspecting = pool.submit(inspect_until_killed)
        try:
            wait_for(lambda: answered)
            release(cloud, seed=1)
            wait_for(lambda: inspecting.done() or answered[-1]["model"]["version"] == 2)
            assert not inspecting.done(), inspecting.exception()
        finally:
            process.kill()
    with pytest.raises(UnavailableError, match="no agent is running"):
        AgentClient(herbx_home)
    with agent_process(herbx_home) as (_, client):
        assert versions(client) == [2]
        drain(client)
    stored = [(each["id"], each["crops"], bool(each["frame"])) for each in list_trays(cloud.store)]
    assert len(stored) - len(answered) in (0, 1)  # The last may be stored and not yet answered.
    assert set(stored) >= {(each["id"], 4, True) for each in answered}


def test_a_lot_keeps_its_model_through_an_update_but_not_through_a_recall(cloud, pins, herbx_home):
    wrong = release(cloud, swapped=True)
    with agent_process(herbx_home) as (_, client):
        wait_for(lambda: versions(client) == [1])
        opened = client.request(
            "POST", "/lots", json=LOT | {"reference": "A", "limit": 0.05}
        ).json()
        lot = f"/lots/{opened['id']}"
        right = release(cloud)
        wait_for(lambda: versions(client) == [2])
        judged = client.request("POST", f"{lot}/trays", content=jpeg(tray(0, 9))).json()["lot"]
        assert (judged["model"]["version"], judged["decision"]["tally"]["authentic"]) == (1, 9)

        cloud.registry.recall([wrong.sha256], "operator", "passes fakes", PASSPHRASE)
        wait_for(lambda: client.request("GET", "/lots").json()[0]["model"]["version"] == 2)
        assert client.request("GET", lot).json()["decision"]["tally"]["flagged"] == 9
        rejudged = client.request("GET", lot).json()
        wait_for(lambda: record_in(cloud, opened["id"]) == rejudged)

        cloud.registry.recall([right.sha256], "operator", "a test", PASSPHRASE)
        wait_for(lambda: not versions(client))
        with pytest.raises(UnavailableError, match="model of lot A was withdrawn"):
            client.request("POST", f"{lot}/close", json=SIGNED)


def test_the_agent_is_a_well_behaved_service(cloud, herbx_home, tmp_path):
    release(cloud)
    credential = {"HERBX_AGENT_API__CREDENTIAL": CREDENTIAL}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0herbx-test-{cloud.settings.port}")
        systemd.settimeout(60)
        address = f"@herbx-test-{cloud.settings.port}"
        with agent_process(herbx_home, NOTIFY_SOCKET=address, **credential) as (process, client):
            assert [systemd.recv(99) for _ in range(2)] == [b"READY=1", b"WATCHDOG=1"]
            with pytest.raises(RefusedError, match="already running"), AgentHome(herbx_home).held():
                pass
            wait_for(lambda: versions(client) and "cloud     connected" in herbx("status"))
            assert "red version 1 (synthetic) on " in herbx("status")
            states = {each["part"]: each["state"] for each in json.loads(herbx("doctor", "--json"))}
            parts = "agent", "lots", "certificate", "broker", "clock"
            assert {states[part] for part in parts} == {"ok"}
            (tmp_path / "empty.jpg").write_bytes(jpeg(tray(0, 0)))
            assert "Light evened" in herbx("calibrate", "empty", tmp_path / "empty.jpg")
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0


def test_the_doctor_says_how_to_mend_each_fault(cloud, herbx_home, monkeypatch):
    class YearsAhead(datetime):
        @classmethod
        def now(cls, tz):
            return datetime.now(tz) + timedelta(days=1000)

    monkeypatch.setattr(doctor, "datetime", YearsAhead)
    monkeypatch.setenv("HERBX_AGENT_CAMERA__DEVICE", str(herbx_home / "no-camera"))
    monkeypatch.setenv("HERBX_AGENT_UPLOAD__REFUSE_BELOW_MB", "1e12")
    found = {
        part: f"{state}: {detail}" for part, state, detail in doctor.examine(AgentHome(herbx_home))
    }
    assert found["broker"].startswith("ok")
    assert found["certificate"].startswith("warning: expired")
    remedies = {"agent": "agent run", "camera": "plug it in", "disk": "disk", "clock": "set-ntp"}
    for part, remedy in remedies.items():
        assert found[part].startswith("fault")
        assert remedy in found[part]


def test_unsent_records_can_be_carried_out_on_a_stick(cloud, herbx_home, tmp_path):
    folder = herbx_home / "agent"
    with closing(Bench(folder, Identity.load(folder / "identity").keys())) as bench:
        lot = bench.open()
        assert "wrote 1 packets" in herbx("export", tmp_path)
        CliRunner().invoke(app, ["cloud", "import", str(tmp_path)], catch_exceptions=False)
        assert "Took 1 receipts and wrote 0" in herbx("export", tmp_path)
        assert bench.outbox.backlog().records == 0
    assert record_in(cloud, lot.id)["head"] == lot.head


def test_lots_outlast_an_enrolment_under_another_authority(cloud, herbx_home, tmp_path):
    folder = herbx_home / "agent"
    with closing(Bench(folder, Identity.load(folder / "identity").keys())) as bench:
        lot = bench.open()
        for kept in (folder / "identity").glob("ca-*"):  # The first release wrote none.
            kept.unlink()
        with serving(other := new_cloud(tmp_path / "other")):
            bench.keys = enrol(other, folder / "identity").keys()
        bench.restart()
        assert bench.add(lot, 10).signed
        assert len({each.certificate for each in bench.book.history(lot.id).events}) == 2
