"""A station's uplink against each real broker."""

import re
import ssl
import time
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from queue import Queue

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from typer.testing import CliRunner

from herbx.cli.main import app
from herbx_base.errors import HerbxError, UnavailableError
from herbx_cloud import service
from herbx_cloud.fleet import diagnoses
from herbx_cloud.fleet.devices import list_devices, stored_counts
from herbx_cloud.fleet.membership import revoke
from herbx_cloud.metrics import exposition
from herbx_edge.uplink import resend_schedule
from herbx_edge.uplink.connection import check_broker
from herbx_edge.uplink.outbox import UploadSettings
from herbx_protocol import topics
from herbx_protocol.receipts import Receipts
from herbx_protocol.status import DeviceStatus
from herbx_store.packs import damaged_packs
from tests.support.cloud import Sender, enrol, new_cloud, serving
from tests.support.lots import Lot
from tests.support.records import packets_of, tray
from tests.support.services import new_bucket, new_database, wait_for


@pytest.fixture(scope="module", params=["embedded", "mosquitto"])
def cloud(request, tmp_path_factory):
    cloud = new_cloud(tmp_path_factory.mktemp("cloud"), request.param)
    with serving(cloud):
        yield cloud


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(resend_schedule, "_LEAST_PATIENCE_S", 0.3)
    monkeypatch.setattr("herbx_edge.uplink.sender._RENEW_WHEN_STALLED_S", 0.3)


def admitted(cloud, folder):
    """A new station that Mosquitto has been told of, so it need not ask twice for its welcome."""
    identity = enrol(cloud, folder)
    if cloud.settings.broker.kind == "mosquitto":
        access_list = cloud.folder / "mosquitto" / "acl"
        wait_for(lambda: identity.credentials.login in access_list.read_text())
    return identity


@pytest.fixture
def sender(cloud, tmp_path):
    with Sender(admitted(cloud, tmp_path), tmp_path) as sender:
        yield sender


def reported(cloud, identity):
    return next(each for each in list_devices(cloud.store) if each.id == identity.device_id)


@contextmanager
def raw_client(identity, context=None, subscribe=()):
    """A client that will try any topic. Yields it, once welcomed, and its inbox."""
    given, inbox = identity.credentials, Queue()
    client = Client(CallbackAPIVersion.VERSION2, given.login, reconnect_on_failure=False)
    client.tls_set_context(context or identity.tls_context())
    client.username_pw_set(given.login, given.password)
    client.on_message = lambda _client, _data, message: inbox.put(message)
    client.on_disconnect = lambda *_: inbox.put(None)
    client.connect(given.broker_host, given.broker_port)
    client.loop_start()
    try:
        wanted = [(topic, 1) for topic in (*subscribe, *topics.read_by(given.device_id))]
        wait_for(lambda: client.subscribe(wanted) and not inbox.empty())
        if inbox.get() is None:
            raise ConnectionRefusedError
        yield client, inbox
    finally:
        client.disconnect()
        client.loop_stop()


def heard_until_receipt(inbox):
    heard = []
    while not (heard and heard[-1].topic.endswith("receipts")):
        heard.append(inbox.get(timeout=60))
    return [message for message in heard if message.topic != topics.ANNOUNCEMENT]


def test_a_station_drains_reports_and_says_farewell(cloud, tmp_path):
    before, sender = stored_counts(cloud.store), Sender(enrol(cloud, tmp_path), tmp_path)
    sender.outbox.put_events(Lot(False, sender.identity.keys()[0]).history.events)
    for seed in range(12):
        sender.outbox.put_tray(*tray(seed, specimens=25))
    with sender:
        sender.drain()
        assert sender.announced.is_set()
        wait_for(
            lambda: reported(cloud, sender.identity).status.backlog.records == 0, 60, Exception
        )
        check_broker(sender.identity)
        assert reported(cloud, sender.identity).online
    wait_for(lambda: not reported(cloud, sender.identity).online)
    added = [count - before[name] for name, count in stored_counts(cloud.store).items()]
    assert added == [1, 12, 300, 300, 12, 0]


@pytest.mark.parametrize("fault", ["the store is down", "the receipt is lost"])
def test_a_packet_is_resent_until_its_receipt_comes(cloud, sender, monkeypatch, fault):
    ingest, before = service.ingest, stored_counts(cloud.store)["trays"]

    def fail_once(*arguments):
        monkeypatch.setattr(service, "ingest", ingest)
        if fault == "the store is down":
            raise UnavailableError(fault)
        ingest(*arguments)
        return {}

    monkeypatch.setattr(service, "ingest", fail_once)
    sender.outbox.put_tray(*tray(100 + len(fault)))
    sender.drain()
    assert service.ingest is ingest
    assert stored_counts(cloud.store)["trays"] == before + 1


def test_a_refusal_comes_back_to_the_station(sender):
    sender.outbox.put_tray(*tray(200, sequence=2**70))
    sender.drain()
    [refused] = sender.outbox.set_aside()
    assert (refused.kind, refused.reason.partition(":")[0]) == ("tray", "cannot be stored")


def test_an_upload_keeps_under_its_cap(cloud, tmp_path):
    sent = tray(300, frame_bytes=4 * 127_000)
    sizes = list(map(len, packets_of(*sent)))
    with Sender(admitted(cloud, tmp_path), tmp_path, UploadSettings(max_kb_per_s=500)) as sender:
        wait_for(lambda: sender.uplink.connected)  # Or the time to connect would count.
        started = time.monotonic()
        sender.outbox.put_tray(*sent)
        sender.drain()
        assert time.monotonic() - started > (sum(sizes) - max(sizes)) / 500_000


def test_a_station_can_use_only_its_own_topics(cloud, sender, tmp_path):
    other, before = sender.identity.device_id, stored_counts(cloud.store)["trays"]
    nosy = enrol(cloud, tmp_path / "nosy")
    with raw_client(nosy, subscribe=["#", topics.receipts(other)]) as (client, inbox):
        client.publish(topics.packets(other), packets_of(*tray(400))[0], 1)
        sender.outbox.put_tray(*tray(401))
        sender.drain()
        client.publish(topics.packets(nosy.device_id), bytes(300_000), 1)
        [answer] = heard_until_receipt(inbox)
    assert answer.topic == topics.receipts(nosy.device_id)
    assert "oversized" in Receipts.model_validate_json(answer.payload).receipts[0].refusal
    assert stored_counts(cloud.store)["trays"] == before + 1


def test_a_request_reaches_only_its_station_and_only_from_the_cloud(cloud, sender, tmp_path):
    heard, device = [], sender.identity.device_id
    sender.uplink.on_request = lambda: heard.append(device)
    wait_for(lambda: sender.uplink.connected)
    nosy = enrol(cloud, tmp_path / "nosy")

    def others_heard(client, inbox):
        client.publish(topics.packets(nosy.device_id), b"", 1)
        return heard_until_receipt(inbox)[:-1]

    with raw_client(nosy, subscribe=[topics.requests(e) for e in (device, "+")]) as (client, inbox):
        for each in (device, nosy.device_id):
            client.publish(topics.requests(each), b"{}", 1)
        assert others_heard(client, inbox) == []
        sender.outbox.put_tray(*tray(450))
        sender.drain()
        assert not heard
        wait_for(lambda: reported(cloud, sender.identity).online)
        status = DeviceStatus(agent_version="test", answers_diagnosis=True)
        sender.uplink._status = lambda: status
        sender.uplink.report()
        wait_for(lambda: reported(cloud, sender.identity).status.answers_diagnosis)
        diagnoses.ask(cloud.store, device, "mina")
        wait_for(lambda: heard)
        assert others_heard(client, inbox) == []


def test_the_broker_refuses_no_certificate_and_another_fleets(cloud, tmp_path):
    identity = enrol(cloud, tmp_path)
    bare = ssl.create_default_context(cadata=identity.credentials.ca)
    foreign = ssl.create_default_context(cadata=identity.credentials.ca)
    (stranger := new_cloud(tmp_path / "stranger")).certify_server()
    foreign.load_cert_chain(stranger.authority.server_file)
    for context in (bare, foreign):
        with pytest.raises((ConnectionError, ssl.SSLError)), raw_client(identity, context):
            pass


def test_revocation_shuts_an_open_connection_out(cloud, sender):
    wait_for(lambda: sender.uplink.connected)
    before = stored_counts(cloud.store)
    revoke(cloud.store, sender.identity.device_id, "stolen")
    assert sender.identity.http.get("/releases/metadata/timestamp.json").status_code == 401
    sender.outbox.put_tray(*tray(500))
    wait_for(lambda: "revoked" in str(sender.uplink.trouble))
    assert stored_counts(cloud.store) == before
    assert sender.outbox.backlog().records == 1


def test_the_broker_stops_delivering_to_a_revoked_station(cloud, tmp_path):
    revoked = enrol(cloud, tmp_path / "revoked")
    bus = service.Bus(cloud, "herbx/none")
    with raw_client(revoked) as (_, inbox):
        wait_for(bus.subscribed.is_set)
        revoke(cloud.store, revoked.device_id, "stolen")
        # A station enrolled later is welcomed only once the broker has heard of both changes.
        with raw_client(witness := enrol(cloud, tmp_path / "witness")) as (_, witnessed):

            def witnessed_secrets():
                for identity in (revoked, witness):
                    bus.publish(topics.receipts(identity.device_id), "secret")
                return sum(message.payload == b"secret" for message in list(witnessed.queue))

            wait_for(lambda: witnessed_secrets() >= 3)
    bus.close()
    assert b"secret" not in [message.payload for message in inbox.queue if message]


def test_the_daily_limit_comes_from_the_settings_and_shows(herbx_home):
    cloud = new_cloud(herbx_home, station_gb_per_day=1e-6)
    with serving(cloud), Sender(enrol(cloud, herbx_home), herbx_home) as sender:
        sender.outbox.put_events(Lot(False, sender.identity.keys()[0]).history.events)
        sender.drain()
        sender.outbox.put_tray(*tray(frame_bytes=0))
        sent = []
        sender.outbox.content = lambda digest, read=sender.outbox.content: (
            sent.append(digest) or read(digest)
        )
        wait_for(lambda: len(sent) > 4 and reported(cloud, sender.identity).status)
    assert (stored_counts(cloud.store)["trays"], sender.outbox.backlog().records) == (0, 1)
    assert (
        "station_gb_per_day"
        in CliRunner().invoke(app, ["device", "list"], env={"COLUMNS": "200"}).stdout
    )
    assert re.search(rb"herbx_device_past_limit{.*} 1.0", exposition(cloud, {}))


def test_two_running_copies_of_a_station_are_named_and_a_restart_is_not(cloud, tmp_path):
    def status():
        return list_devices(cloud.store, only=identity.device_id)[0].status

    def heard_anew(sender):
        wait_for(lambda: (said := status()) and said.run == sender.uplink._run_id)

    identity = enrol(cloud, tmp_path / "first")
    with Sender(identity, tmp_path / "first") as before_restart:
        heard_anew(before_restart)
    with Sender(identity, tmp_path / "first") as first:
        heard_anew(first)
        assert status().warnings == ()
        with Sender(identity, tmp_path / "second") as second:
            heard_anew(second)
            assert "two copies" in wait_for(lambda: first.uplink.report() or status().warnings)[0]


def test_a_second_broker_is_refused_and_the_first_goes_on(cloud, sender):
    with pytest.raises(HerbxError, match=r"running already|would not start"), serving(cloud):
        pass
    sender.outbox.put_tray(*tray(700))
    sender.drain()


def test_unacknowledged_messages_cannot_pile_up_in_a_worker(tmp_path):
    cloud = new_cloud(tmp_path, "mosquitto")
    with serving(cloud, "broker"), closing(service.Bus(cloud, "herbx/flood")) as bus:
        wait_for(bus.subscribed.is_set)
        for _ in range(1000):
            bus.publish("herbx/flood", "unacknowledged")
        bus._client.publish("herbx/flood", "last", qos=1)
        wait_for(lambda: bus._inbox.qsize() > 200)
        with bus.batch(0) as first, bus.batch(0) as second:
            assert (len(first), second) == (200, [("herbx/flood", b"last")])


def test_an_expired_certificate_renews_itself(cloud, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            cloud, "settings", cloud.settings.model_copy(update={"certificate_days": -0.5})
        )
        identity = enrol(cloud, tmp_path)
    expired_at = identity.certificate_expires_at
    with Sender(identity, tmp_path) as sender:
        sender.outbox.put_tray(*tray(600))
        sender.drain()
    assert identity.certificate_expires_at > expired_at + timedelta(days=30)


def test_the_production_stack_shares_the_load_and_outlives_its_broker(tmp_path, monkeypatch):
    cloud = new_cloud(tmp_path, "mosquitto", database=new_database(), **new_bucket(monkeypatch))
    ingest, workers = service.ingest, set()

    def noting_the_worker(*arguments):
        workers.add(service.threading.get_ident())
        return ingest(*arguments)

    monkeypatch.setattr(service, "ingest", noting_the_worker)
    with ExitStack() as stack:
        with serving(cloud, "broker"):
            for role in ("api", "ingest", "ingest"):
                stack.enter_context(serving(cloud, role))
            sender = stack.enter_context(Sender(enrol(cloud, tmp_path), tmp_path))
            for seed in range(5):
                sender.outbox.put_tray(*tray(seed))
            sender.drain()
        sender.outbox.put_tray(*tray(5))
        with serving(cloud, "broker"):
            sender.drain()
    assert len(workers) == 2
    assert list(stored_counts(cloud.store).values()) == [0, 6, 18, 18, 6, 0]
    assert damaged_packs(cloud.store) == {}
