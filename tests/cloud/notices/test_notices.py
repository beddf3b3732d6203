import email.policy
import hmac
import json
import subprocess
import sys
from base64 import b64decode, b64encode
from datetime import timedelta
from types import SimpleNamespace

import pytest
from sqlalchemy import select, update
from typer.testing import CliRunner

from herbx.cli.main import app as herbx
from herbx_base.errors import RefusedError
from herbx_base.phrases import verbatim
from herbx_cloud.console.app import build_console
from herbx_cloud.fleet.drift import watch
from herbx_cloud.notices import addresses, delivery
from herbx_cloud.notices.lookout import Lookout
from herbx_store.schema.base import now
from herbx_store.schema.devices import devices
from herbx_store.schema.notices import notices
from tests.support import records
from tests.support.cloud import admit, new_cloud, serving
from tests.support.console import client, text_of
from tests.support.lots import TWO
from tests.support.receiver import Receiver
from tests.support.services import free_ports, wait_for

SUPPLIER = "<b>상사</b> =?utf-8?q?=0ABcc:_x@example.com?= {site}"


@pytest.fixture
def receiver(tmp_path):
    yield (receiver := Receiver(tmp_path, *free_ports(2)))
    receiver.kill()


@pytest.fixture
def cloud(herbx_home, receiver):
    return new_cloud(herbx_home, **{"mail.host": "127.0.0.1", "mail.port": receiver.ports[1]})


def queued(cloud):
    with cloud.store.read() as connection:
        return connection.scalars(select(notices.c.kind).order_by("raised_at")).all()


def waiting(cloud):
    return [each.waiting for each in addresses.list_addresses(cloud.store)]


def test_a_notice_arrives_under_one_id_across_a_kill_of_either_side(
    cloud, station, receiver, monkeypatch
):
    def heard(times):
        wait_for(lambda: len(receiver.got("web")) == len(receiver.got("mail")) == times)

    monkeypatch.setattr(delivery, "_FIRST_PAUSE_S", 0)
    added = CliRunner().invoke(herbx, ["notice", "add", receiver.url, "--json"])
    key = b64decode(json.loads(added.stdout)["secret"].removeprefix("whsec_"))
    addresses.add(cloud, "qa@example.com", "mina", language="ko")
    station.upload(station.lot(supplier=SUPPLIER).add(20, 20).find(1, 20))

    receiver.start("hang")
    with subprocess.Popen([sys.executable, "-m", "herbx", "cloud", "up"]) as sender:
        try:
            heard(1)
        finally:
            sender.kill()
    with serving(cloud):
        heard(2)
        receiver.kill()
        wait_for(lambda: all(each.failure for each in addresses.list_addresses(cloud.store)))
        assert waiting(cloud) == [1, 1]
        receiver.start()
        wait_for(lambda: waiting(cloud) == [0, 0])
    delivery.step(cloud)
    heard(3)
    assert not any(each.failure for each in addresses.list_addresses(cloud.store))

    [id_] = {each["headers"]["webhook-id"] for each in receiver.got("web")}
    for each in receiver.got("web"):
        signed = f"{id_}.{each['headers']['webhook-timestamp']}.{each['body']}".encode()
        signature = b64encode(hmac.digest(key, signed, "sha256")).decode()
        assert each["headers"]["webhook-signature"] == f"v1,{signature}"
        body = json.loads(each["body"])
        assert (body["type"], body["data"]["lot"]["supplier"]) == ("lot.failed", SUPPLIER)
    for each in receiver.got("mail"):
        message = email.message_from_string(each["content"], policy=email.policy.default)
        assert (each["to"], message["Message-ID"]) == (["qa@example.com"], f"<{id_}@localhost>")
        assert message["Subject"] == "Herb-X: 로트 부적합"
        assert SUPPLIER in message.get_content()


@pytest.mark.parametrize("tls", ["starttls", "implicit"])
def test_over_tls_a_notice_goes_only_to_a_trusted_server(herbx_home, receiver, monkeypatch, tls):
    mail = {"host": "127.0.0.1", "port": receiver.ports[1], "user": "herbx"}
    mail["password"] = "its password"
    cloud = new_cloud(herbx_home, **{f"mail.{name}": value for name, value in mail.items()})
    cloud.certify_server()
    monkeypatch.setattr(delivery, "_FIRST_PAUSE_S", 0)
    if tls == "implicit":
        monkeypatch.setattr(delivery, "_IMPLICIT_TLS_PORT", mail["port"])
    else:  # As for a mail server elsewhere. The webhook must still meet no proxy.
        monkeypatch.setattr(delivery, "is_loopback", lambda _: False)
        monkeypatch.setenv("no_proxy", "*")
    for target in (receiver.url.replace("http:", "https:"), "qa@example.com"):
        addresses.add(cloud, target, "mina")
        addresses.try_out(cloud.store, target)
    receiver.start(tls=tls, pem=cloud.authority.server_file)
    delivery.step(cloud)
    failures = [each.failure for each in addresses.list_addresses(cloud.store)]
    assert ["CERTIFICATE_VERIFY_FAILED" in each for each in failures] == [True, True]
    assert receiver.got("web") == receiver.got("mail") == []
    monkeypatch.setenv("SSL_CERT_FILE", str(cloud.authority.ca_file))
    delivery.step(cloud)
    assert (waiting(cloud), len(receiver.got("web")), len(receiver.got("mail"))) == ([0, 0], 1, 1)


def test_a_redirect_is_not_followed_and_the_failure_shows_until_removal(cloud, receiver):
    addresses.add(cloud, receiver.url, "mina")
    receiver.start("307")
    addresses.try_out(cloud.store, receiver.url)
    delivery.step(cloud)
    delivery.step(cloud)  # Too soon for another try.
    assert [each["path"] for each in receiver.got("web")] == ["/hook"]
    admin = client(build_console(cloud), "admin")
    assert "HTTP 307" in text_of(admin.get("/notices"))
    assert "Notices are not reaching" in text_of(admin.get("/"))
    assert "307" in CliRunner().invoke(herbx, ["notice", "list"]).stdout
    assert CliRunner().invoke(herbx, ["notice", "remove", receiver.url]).exit_code == 0
    assert "Notices are not reaching" not in text_of(admin.get("/"))


def test_a_fail_and_its_reversal_are_told_once_to_those_who_want_them(cloud, station, receiver):
    addresses.add(cloud, receiver.url, "mina")
    addresses.add(cloud, "qa@example.com", "mina", ["lot.reversed"])
    station.upload(lot := station.lot())
    assert queued(cloud) == []
    station.upload(lot.add(20, 20).find(1, 20))
    station.upload(lot.add(20, 0))
    assert queued(cloud) == ["lot.failed"]
    station.upload(lot.void(1, **TWO))
    assert queued(cloud) == ["lot.failed", "lot.reversed", "lot.reversed"]


def test_a_lot_of_the_first_release_that_fails_again_is_told_again(cloud, station, receiver):
    addresses.add(cloud, receiver.url, "mina")
    for revision, outcome in enumerate(("fail", "fail", "more", "fail"), 1):
        lot = records.lot(revision)
        decided = {"decision": lot.decision.model_copy(update={"outcome": outcome})}
        station.send([records.lot_packet(lot.model_copy(update=decided))])
    assert queued(cloud) == ["lot.failed", "lot.reversed", "lot.failed"]


def test_a_trouble_is_told_once_each_time_that_it_begins(cloud, receiver, monkeypatch):
    def seen(ago):
        with cloud.store.write() as connection:
            connection.execute(update(devices).values(seen_at=now() - timedelta(minutes=ago)))
        lookout.step()
        lookout.step()
        return sorted(queued(cloud))

    addresses.add(cloud, receiver.url, "mina")
    device, lookout = admit(cloud.store), Lookout(cloud)
    assert seen(16) == []  # The cloud itself has only just started.
    lookout._started -= 3600
    assert [len(seen(ago)) for ago in (14, 16, 17, 0, 16)] == [0, 1, 1, 1, 2]
    seen(0)
    lookout._stepped_at -= timedelta(hours=8)  # The machine has slept, or its clock has jumped.
    assert len(seen(480)) == 2
    tracks = {"red": SimpleNamespace(halts={"0" * 64: verbatim("referrals jumped")})}
    monkeypatch.setattr(cloud.registry, "published", lambda: SimpleNamespace(tracks=tracks))
    monkeypatch.setattr(watch, "alerts", lambda _: {device: ["brightness"]})
    assert seen(0) == ["rollout.halted", "station.drifting", *["station.silent"] * 2]


def test_an_unsafe_or_repeated_address_is_refused(cloud):
    addresses.add(cloud, " qa@example.com ", "mina")
    mail = ["qa@example.com", "a@example.com, b@example.com", "a@example.com\nBcc: b@example.com"]
    urls = ["http://lims.example", "https://a:b@lims.example", "file:///x", "https://", "lims"]
    for target in (*mail, *urls, "https://lims.example:99999", ""):
        with pytest.raises(RefusedError):
            addresses.add(cloud, target, "mina")
    assert waiting(cloud) == [0]
