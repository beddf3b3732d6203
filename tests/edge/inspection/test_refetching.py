"""A station gets its own lots back from a real cloud."""

import shutil
import sqlite3
import time
from contextlib import closing
from datetime import timedelta

import httpx2
import numpy as np
import pytest
from fastapi import HTTPException

from herbx_base.errors import RefusedError, UnavailableError
from herbx_cloud.ingest import storing
from herbx_cloud.lots import giving_back
from herbx_edge.inspection import from_cloud, refetching
from herbx_edge.inspection.refetching import Refetching
from herbx_edge.uplink.fetching import Fetcher
from herbx_edge.uplink.outbox_salvage import KINDS
from herbx_lots.history import TamperedError
from herbx_lots.report.evidence import Evidence
from herbx_protocol import lot_events as events
from herbx_protocol.own_lots import LOTS_ROUTE, TRAYS_ROUTE, OwnLots
from herbx_store.schema.base import now
from herbx_store.schema.records import lot_events
from herbx_vision.photo.cutouts import Cutout, encode_cutout
from tests.support.agents import agent_process
from tests.support.books import Bench
from tests.support.cloud import enrol, new_cloud, serving
from tests.support.lots import KIM, TWO
from tests.support.services import wait_for

CROP = encode_cutout(
    Cutout(np.full((16, 16, 3), 90, np.uint8), np.full((16, 16), 255, np.uint8), 1)
)


class Station(Bench):
    """Its packets go straight into the cloud's store, and its requests over HTTPS."""

    def __init__(self, cloud, folder, seed):
        self.cloud, self.identity = cloud, enrol(cloud, folder / "identity")
        self.asked = []
        self.identity.http.event_hooks["response"].append(self.asked.append)
        super().__init__(folder, self.identity.keys(), seed)
        self.now = now()

    def tray(self, *arguments, **options):
        made, prints, photo = super().tray(*arguments, **options)
        crops = [CROP] * len(made.crops)
        return Evidence(made.record, made.picture, crops, made.heatmaps), prints, photo

    def failed(self, reference="L-1"):
        return self.act(self.find(self.add(self.open(reference), 5, 15), 1, 15), events.Closed)

    def upload(self):
        device, trust = self.identity.device_id, self.cloud.authority.trust
        sent = [storing.Delivery(device, self.outbox.content(e)) for e in self.outbox.unsent()]
        for receipts in storing.ingest(self.cloud.store, sent, trust=trust).values():
            self.outbox.settle(receipts)
        assert not self.outbox.backlog().set_aside

    def lose(self, *names):
        """Its files are emptied while it is off."""
        self.close()
        for name in names or ("lots/lots.sqlite", "outbox/outbox.db"):
            (self.folder / name).write_bytes(b"")
        self.start()

    def image(self):
        """Returns what puts its disk back as it is now."""
        self.close()
        image = shutil.copytree(self.folder, self.folder.with_name("image"))
        self.start()

        def restore():
            self.close()
            shutil.rmtree(self.folder)
            shutil.copytree(image, self.folder)
            self.start()

        return restore

    def fetch(self):
        """As after a start. Returns the codes of its warnings."""
        self.asked.clear()
        (fetching := Refetching(self.book.store, self.outbox, self.identity)).step()
        return [warning.code for warning in fetching.warnings()]


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    with serving(cloud := new_cloud(tmp_path_factory.mktemp("cloud"))):
        yield cloud


@pytest.fixture
def station(cloud, tmp_path, request):
    with closing(Station(cloud, tmp_path / "agent", request.node.name)) as station:
        yield station


def test_an_emptied_station_gets_every_lot_back_in_order_and_goes_on(station, monkeypatch):
    for module in (refetching, giving_back):
        monkeypatch.setattr(module, "PAGE_LOTS", 2)
    for make in (station.failed, *[lambda n=n: station.open(f"M-{n}") for n in range(3)]):
        make()
        station.wait(1)
    going_on = station.add(station.open("L-2"), 20, photo=7)
    station.upload()
    lots = station.book.search()
    station.lose()
    station.wait(1)
    meanwhile = station.open("L-3")
    assert station.fetch() == ["lots-were-fetched"]
    assert station.book.search() == [meanwhile, *lots]
    station.book.catch_up()  # Recent events return to the outbox, in case the cloud is restored.
    queued = {(each.header.kind, each.header.id) for each in station.unsent()}
    assert queued == {("lot", each.id) for each in (meanwhile, *lots)}
    assert station.book.evidence(going_on.id, 1).crops == [CROP] * 20
    assert station.book.report(lots[-1].id, "here").render("json")
    with pytest.raises(RefusedError, match="second"):
        station.open("L-1")
    with pytest.raises(RefusedError) as repeated:
        station.add(going_on, 20, photo=7)
    assert repeated.value.code == "lot-tray-repeated"
    station.add(going_on, 20)
    station.upload()
    station.restart()
    assert (station.fetch(), station.book.store.problem) == ([], None)
    assert {answer.status_code for answer in station.asked} == {304}
    assert not station.outbox.forks()


def test_a_station_restored_from_an_image_learns_what_it_did_since(station):
    lot = station.add(station.open(), 5, 15)
    restore = station.image()  # With that tray still unsent.
    station.wait(1)
    closed, later = station.act(station.find(lot, 1, 15), events.Closed), station.open("L-2")
    station.upload()
    restore()
    assert station.fetch() == ["lots-were-fetched"]
    assert station.book.search() == [later, closed]
    assert station.book.report(closed.id, "here").trays[0].heatmaps is not None


def test_what_it_signed_before_it_could_ask_is_never_replaced(station):
    lot = station.open()
    restore = station.image()
    station.act(station.find(station.add(lot, 5, 15), 1, 15), events.Closed)
    station.upload()
    restore()
    own = station.add(lot, 20)
    assert (station.fetch(), station.book.lot(lot.id)) == ([], own)
    station.upload()
    station.book.catch_up()
    station.upload()
    overruled = station.book.lot(lot.id)
    assert overruled.decision.outcome == "fail"
    closed = station.act(overruled, events.Closed)
    with station.outbox._db.transaction() as database:  # It has forgotten all that was receipted.
        database.execute("DELETE FROM packets WHERE receipted_at")
    station.lose("lots/lots.sqlite")
    station.fetch()
    assert station.book.lot(lot.id) == closed


def test_a_number_that_was_opened_afresh_meanwhile_is_not_released(station):
    station.failed()
    station.upload()
    station.lose()
    station.wait(1)
    afresh = station.act(station.add(station.open(), 200), events.Closed)
    assert afresh.awaits_release
    station.fetch()
    with pytest.raises(RefusedError, match="had already failed"):
        station.act(afresh, events.Released, {"by": "Lee", "reason": "Agreed"})
    retest = station.act(station.add(station.open(act=TWO), 200), events.Closed)
    assert station.act(retest, events.Released, {"by": "Lee", "reason": "Agreed"}).released


@pytest.mark.parametrize(("people", "limit"), [(KIM, 0.05), (TWO, 0.5)])
def test_nor_is_a_retest_that_the_lost_fail_would_not_have_allowed(station, people, limit):
    station.failed()
    station.upload()
    station.lose()
    station.wait(1)
    afresh = station.open(limit=limit)
    if people is KIM:
        station.act(afresh, events.LotVoided, KIM | {"reason": "A slip"})
    else:
        station.act(station.add(afresh, 1), events.Closed)
    retest = station.act(station.add(station.open(act=people, limit=limit), 200), events.Closed)
    assert (retest.retest_of.id, retest.awaits_release) == (afresh.id, True)
    station.fetch()
    with pytest.raises(RefusedError, match="had already failed"):
        station.act(retest, events.Released, {"by": "Lee", "reason": "Agreed"})


def test_a_clone_that_pulls_its_twins_lot_hides_no_fail(cloud, station):
    with closing(Bench(station.folder.with_name("twin"), station.keys, "twin")) as twin:
        twin.cloud, twin.identity, twin.asked, twin.now = cloud, station.identity, [], station.now
        lot = station.add(station.open(), 20)
        station.upload()
        Station.fetch(twin)
        assert twin.act(twin.add(lot, 200), events.Closed).decision.outcome == "no-finding"
        Station.upload(twin)
        station.act(station.find(station.add(lot, 0, 30), 2, 30), events.Closed)
        station.upload()
        twin.open("L-2")
        for each in (twin, station):
            Station.fetch(each)
            Station.upload(each)
            each.book.catch_up()
            assert each.book.lot(lot.id).decision.outcome == "fail"
        assert twin.book.lot(lot.id).forked


@pytest.mark.parametrize("route", ["own_events", "own_tray"])
def test_a_lot_that_the_cloud_cannot_give_holds_up_no_other(station, monkeypatch, route):
    failed = station.failed()
    station.upload()
    newest = station.add(station.open("L-2"), 20)
    station.upload()
    station.lose()
    give = getattr(giving_back, route)

    def failing(store, device, wanted, *more):
        if wanted in (newest.id, newest.trays[0].id):
            raise HTTPException(500)
        return give(store, device, wanted, *more)

    def warned_after_a_step():
        fetching.step()
        return [warning.code for warning in fetching.warnings()]

    monkeypatch.setattr(refetching, "_STEP_EVERY_S", 600)
    fetching = Refetching(station.book.store, station.outbox, station.identity)
    with monkeypatch.context() as patch:
        patch.setattr(giving_back, route, failing)
        assert warned_after_a_step() == ["lots-being-fetched", "lots-were-fetched"]
    assert len(station.book.evidence(failed.id, 1).crops) == 20
    assert "lots-being-fetched" in warned_after_a_step()  # It is too soon to ask again.
    fetching.poke()
    assert warned_after_a_step() == ["lots-were-fetched"]
    assert len(station.book.evidence(newest.id, 1).crops) == 20


@pytest.mark.parametrize("holder", ["outbox", "cloud", "nobody"])
def test_a_spoiled_image_comes_back_and_takes_no_whole_one_with_it(station, holder):
    lot = station.failed()
    if holder == "nobody":
        with station.outbox._db.transaction() as database:
            database.execute("DELETE FROM packets WHERE urgency = ?", [KINDS.index("crops")])
    station.upload()
    if holder != "outbox":
        station.lose("outbox/outbox.db")
    spoil = "trays SET heatmaps" if holder == "nobody" else "crops SET crop"
    station.book.store.database.rows(f"UPDATE {spoil} = x'00'")
    with pytest.raises(TamperedError):
        station.book.report(lot.id, "here")
    assert station.fetch() == ["lots-were-fetched"]
    [tray] = station.book.report(lot.id, "here").trays
    assert (tray.crops, tray.picture) == ([CROP] * 20, b"picture")
    assert (tray.heatmaps is None) == station.outbox.is_owed(tray.record.id) == (holder == "nobody")


def test_an_altered_event_is_kept_aside_and_the_signed_one_comes_back(station):
    lot = station.failed()
    station.upload()
    with closing(sqlite3.connect(station.folder / "lots" / "lots.sqlite")) as database, database:
        database.execute("UPDATE events SET text = 'rubbish' WHERE number = 1")
    with pytest.raises(TamperedError):
        station.book.lot(lot.id)
    assert (station.fetch(), station.book.lot(lot.id)) == (["lots-were-fetched"], lot)
    assert station.book.store.database.column("SELECT text FROM altered") == ["rubbish"]


def test_it_gets_only_its_own_and_only_what_was_signed(cloud, station, tmp_path):
    good, forged = station.failed(), station.failed("L-2")
    station.upload()
    neighbour = enrol(cloud, tmp_path / "neighbour")
    assert Fetcher(neighbour).get(OwnLots, LOTS_ROUTE, {}).lots == ()
    for path in (f"{LOTS_ROUTE}/{good.id}", f"{TRAYS_ROUTE}/{good.trays[0].id}"):
        asked = station.identity.http.get(path), neighbour.http.get(path)
        asked += (neighbour.http.get(path, auth=None),)
        assert [answer.status_code for answer in asked] == [200, 404, 401]
    with cloud.store.write() as connection:
        text = lot_events.c.text
        last = lot_events.update().filter_by(lot_id=forged.id).where(text.contains('"closed"'))
        connection.execute(last.values(text=text + " "))
    station.lose()
    station.fetch()
    assert station.book.search() == [good]


def test_a_broken_link_and_a_restart_lose_no_progress(station, monkeypatch):
    lots = [station.failed(f"L-{number}") for number in range(2)]
    station.upload()
    station.lose()
    whole = httpx2.Response.iter_bytes

    def cut_short(answer, *_):
        content = b"".join(whole(answer))
        yield content[:500]
        if content[500:]:
            raise httpx2.ReadError("the link broke")

    with monkeypatch.context() as breaking:
        breaking.setattr(httpx2.Response, "iter_bytes", cut_short)
        fetching = Refetching(station.book.store, station.outbox, station.identity)
        for _ in range(100):
            with pytest.raises(UnavailableError):
                fetching.step()
            if len(station.book.search()) == 2:
                break
    assert fetching.warnings()[0].code == "lots-being-fetched"
    station.restart()
    assert station.fetch() == ["lots-were-fetched"]
    assert not [each for each in station.asked if f"{LOTS_ROUTE}/" in each.url.path]
    assert [len(station.book.evidence(lot.id, 1).crops) for lot in lots] == [20, 20]


@pytest.mark.parametrize(("cloud_days", "own_days"), [(100, 100), (400, 400), (400, 0), (0, 400)])
def test_what_retention_would_have_dropped_stays_in_the_cloud(
    station, monkeypatch, cloud_days, own_days
):
    failed, still_open = station.failed(), station.add(station.open("L-2"), 20)
    monkeypatch.setattr(storing, "now", lambda: now() - timedelta(days=cloud_days))
    station.upload()
    later_s = time.time() + own_days * 86_400
    monkeypatch.setattr(from_cloud, "time", type("Later", (), {"time": lambda: later_s}))
    station.lose()
    station.fetch()
    days = min(cloud_days, own_days)
    assert len(station.book.evidence(still_open.id, 1).crops) == 20
    assert station.book.store.index.has(failed.id) == (days < 365)
    if days < 365:
        assert len(station.book.evidence(failed.id, 1).crops) == (20 if days < 90 else 0)
    assert (station.fetch(), [each.status_code for each in station.asked]) == ([], [304])
    assert station.open(act=TWO).retest_of.outcome == "fail"


def test_a_lot_that_was_let_go_is_not_fetched_again(station):
    lot = station.failed()
    station.upload()
    with station.book.store.database.transaction():
        station.book.store.forget(lot)
    assert (station.fetch(), station.book.search()) == ([], [])


@pytest.mark.parametrize(
    "edit", ["DELETE FROM past", """UPDATE past SET record = replace(record, '"fail"', '"void"')"""]
)
def test_an_old_fail_that_was_edited_away_is_remembered_again(station, monkeypatch, edit):
    monkeypatch.setattr(from_cloud, "_has_rested", lambda *_: True)
    station.failed()
    station.upload()
    station.lose()
    station.fetch()
    station.book.store.database.rows(edit)
    station.restart()
    station.fetch()
    station.restart()
    assert (station.open(act=TWO).retest_of.outcome, station.book.store.problem) == ("fail", None)


def test_a_running_agent_does_it_by_itself(cloud, herbx_home):
    with closing(Station(cloud, herbx_home / "agent", "agent")) as station:
        lot = station.failed()
        station.upload()
    for name in ("lots/lots.sqlite", "outbox/outbox.db"):
        (station.folder / name).write_bytes(b"")
    with agent_process(herbx_home) as (_, agent):
        wait_for(lambda: "fetched back from" in str(agent.request("GET", "/status").json()))
        assert agent.request("GET", f"/lots/{lot.id}").json()["head"] == lot.head
