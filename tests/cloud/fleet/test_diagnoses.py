"""An operator fetches a station's doctor report and recent log."""

import json
import zlib
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from herbx.cli.main import app as herbx
from herbx_base.errors import RefusedError, TooEarlyError
from herbx_base.phrases import Phrase
from herbx_cloud.console.app import build_console
from herbx_cloud.fleet import diagnoses
from herbx_cloud.fleet.devices import record_statuses
from herbx_cloud.fleet.membership import revoke
from herbx_protocol.deflated import deflated
from herbx_protocol.diagnosis import DIAGNOSIS_ROUTE, Checkup, Diagnosis
from herbx_store.schema.base import now
from tests.support.agents import agent_process
from tests.support.cloud import admit, enrol, serving
from tests.support.console import client

MARKUP = "<script>alert(1)</script>"


def answer_to(cloud, device, **fields):
    request = diagnoses.request_for(cloud.store, device)
    return Diagnosis(**{"request": request, "taken_at": now(), "doctor": [], "log": []} | fields)


def test_a_station_answers_once_it_is_back_and_tells_no_secret(cloud, herbx_home):
    credential = "a-credential-of-some-length"
    with serving(cloud):
        identity = enrol(cloud, herbx_home / "agent" / "identity")
        (log := herbx_home / "agent" / "log").mkdir()
        secrets = credential, identity.credentials.password
        (log / "agent.log").write_text(f"before the restart {' '.join(secrets)}\x1b[2J\n")
        command = ["device", "doctor", identity.device_id[:8]]
        away = CliRunner().invoke(herbx, [*command, "--wait", "0"])
        assert "has not answered yet" in f"{away.output} {away.exception}"
        with agent_process(herbx_home, HERBX_AGENT_API__CREDENTIAL=credential):
            done = CliRunner().invoke(herbx, [*command, "--json", "--wait", "120"])
            if done.exit_code:  # The answer came before this command did.
                done = CliRunner().invoke(herbx, [*command, "--json", "--last"])
    answer = json.loads(done.stdout)["answer"]
    states = {each["part"]: each["state"] for each in answer["doctor"]}
    assert states.items() >= {"agent": "fault", "files": "ok", "broker": "ok"}.items()
    assert answer["log"][0] == "before the restart [hidden] [hidden] [2J"
    assert "the agent starts" in answer["log"][1]
    assert not any(secret in done.stdout for secret in secrets)
    shown = CliRunner().invoke(herbx, [*command, "--last"]).stdout
    assert all(each in shown for each in ("Taken at", "broker", "before the restart"))


def test_only_the_station_that_was_asked_is_heard_and_only_so_much(cloud, herbx_home):
    with serving(cloud):
        asked, other = (enrol(cloud, herbx_home / name) for name in "ab")
        diagnoses.ask(cloud.store, asked.device_id, "mina")
        answer = answer_to(cloud, asked.device_id, log=["first"])

        def put(identity, content, **options):
            return identity.http.put(DIAGNOSIS_ROUTE, content=content, **options).status_code

        assert put(other, deflated(answer)) == 204
        assert put(asked, deflated(answer), auth=None) == 401
        assert put(asked, bytes(600_000)) == 413
        assert put(asked, zlib.compress(b" " * 10**7 + answer.model_dump_json().encode())) == 400
        assert diagnoses.enquiry(cloud.store, asked.device_id).waiting
        assert diagnoses.enquiry(cloud.store, other.device_id).answer is None
        for log in (("first",), ("second",)):
            assert put(asked, deflated(answer.model_copy(update={"log": log}))) == 204
    assert diagnoses.enquiry(cloud.store, asked.device_id).answer == answer


def test_asking_twice_is_asking_once_and_not_too_often(cloud, monkeypatch):
    first = diagnoses.ask(cloud.store, device := admit(cloud.store), "mina")
    answer = answer_to(cloud, device)
    assert diagnoses.ask(cloud.store, device, "joon") == first
    diagnoses.keep(cloud.store, device, answer)
    with pytest.raises(TooEarlyError, match="less than 30 seconds"):
        diagnoses.ask(cloud.store, device, "mina")
    monkeypatch.setattr(diagnoses, "now", lambda: now() - timedelta(days=900))  # A wrong clock.
    again = diagnoses.ask(cloud.store, device, "joon")
    diagnoses.keep(cloud.store, device, answer)
    assert diagnoses.enquiry(cloud.store, device) == again
    assert (again.waiting, again.asked_by, again.answer) == (True, "joon", answer)
    with pytest.raises(RefusedError, match="revoked"):
        diagnoses.ask(cloud.store, revoke(cloud.store, device, "stolen"), "mina")


def test_the_page_shows_text_as_text_to_operators_and_names_an_old_station(cloud):
    app, device, old = build_console(cloud), admit(cloud.store), admit(cloud.store)
    operator = client(app, "operator")
    assert operator.post(f"/api/devices/{device}/diagnosis").json()["waiting"]
    assert "is offline, and will answer" in operator.get(f"/fleet/{device}").text
    unsound = Phrase("doctor-disk-free", {"gb": {"nested": "\0"}})
    doctor = [Checkup(part=MARKUP, state="fault", detail=MARKUP, phrase=unsound)]
    diagnoses.keep(cloud.store, device, answer_to(cloud, device, doctor=doctor, log=[MARKUP]))
    page = operator.get(f"/fleet/{device}").text
    assert (page.count("&lt;script&gt;"), MARKUP in page, "Taken at" in page) == (3, False, True)
    viewer = client(app, "viewer")
    assert "alert(1)" not in viewer.get(f"/fleet/{device}").raise_for_status().text
    assert viewer.get(f"/api/devices/{device}/diagnosis").status_code == 403

    record_statuses(cloud.store, {old: b'{"agent_version": "0.1.0"}'})
    assert "too old" in operator.get(f"/fleet/{old}").text
    refused = operator.post(f"/api/devices/{old}/diagnosis").json()
    assert refused["code"] == "diagnosis-station-too-old"
