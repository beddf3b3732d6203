"""Proposed trays label nothing until someone accepts them as they were shown."""

import random
import re
import uuid

import pytest

from herbx_base.web.pages import Pages
from herbx_cloud.console.app import build_console
from herbx_cloud.ingest.storing import Delivery, ingest
from herbx_cloud.labelling.pool.listing import status
from herbx_cloud.labelling.pool.pools import Pool
from herbx_cloud.labelling.pool.splits import MIN_LOTS, TEST_SHARE
from herbx_cloud.release import rollouts
from herbx_cloud.release.progress import progress
from herbx_protocol.packets import crop_packets, proposal_packet
from herbx_protocol.proposals import Stock, stocks
from herbx_registry.rollout.health import Limits
from herbx_registry.versions.figures import GateSettings
from herbx_store.schema.base import now
from herbx_vision.locate.proposing import propose
from herbx_vision.photo.cutouts import encode_cutout
from tests.cloud.databases import both_databases
from tests.support.agents import jpeg
from tests.support.bundles import colour_library, tray
from tests.support.cloud import PASSPHRASE, admit
from tests.support.console import client
from tests.support.releases import add_version, approved
from tests.support.services import wait_for


@pytest.fixture(scope="module")
def located():
    proposal, cutouts = propose(tray(6, 0), uuid.uuid4().hex, "<i>red", "R-1", now())
    return proposal, crop_packets(proposal.id, list(map(encode_cutout, cutouts)))


class Desk:
    def __init__(self, cloud, proposal):
        self.cloud, self.first, self.device = cloud, proposal, admit(cloud.store)
        self.app = build_console(cloud)
        self.http = client(self.app, "expert")

    def revision(self, number, **changes):
        return proposal_packet(self.first.model_copy(update={"revision": number, **changes}))

    def send(self, *packets):
        answers = ingest(self.cloud.store, [Delivery(self.device, each) for each in packets])
        assert not any(each.refusal for each in answers[self.device].receipts)

    def shown(self):
        assert "<i>" not in self.http.get("/teach").raise_for_status().text
        return [f"{each['id']}:{each['gist']}" for each in self.http.get("/api/teach/trays").json()]

    def decide(self, what, trays=None):
        """Returns the refusal's code, if there is one."""
        answer = self.http.post(f"/api/teach/{what}", json={"trays": trays or self.shown()})
        return None if answer.is_success else answer.json()["code"]

    def learned(self):
        counts = [status(pool).labelled for pool in Pool.every(self.cloud.store)]
        return {name: n["train"] for each in counts for name, n in each.items() if n["train"]}


@pytest.fixture
def desk(cloud, located):
    return Desk(cloud, located[0])


@both_databases
def test_only_accepting_labels_and_a_stations_later_change_waits_again(desk, located):
    revisions = [desk.revision(n, left_out=tuple(range(n - 1))) for n in (1, 2, 3)]
    for packet in random.Random(1).sample(revisions * 2, 6):
        desk.send(packet)
    assert desk.decide("acceptance") == "teach-tray-arriving"
    desk.send(*located[1])
    assert desk.learned() == {}
    before = desk.shown()
    assert "1 tray is waiting" in desk.http.get("/").text
    assert desk.decide("acceptance") is desk.decide("acceptance") is None
    assert "Nothing awaits a label" in desk.http.get("/").text
    assert desk.learned() == {"<i>red": 4}

    desk.send(desk.revision(4, herb="green", lot="G-1"))
    assert desk.decide("acceptance", before) == "teach-page-stale"
    assert desk.learned() == {"<i>red": 4}
    assert desk.decide("acceptance") is None
    assert desk.learned() == {"green": 6}

    desk.send(desk.revision(5, withdrawn=True))
    assert desk.learned() == {"green": 6}
    assert desk.decide("acceptance") is None
    assert (desk.learned(), desk.shown()) == ({}, [])


def test_a_rejection_holds_against_an_older_page_and_can_be_undone(desk, located):
    desk.send(desk.revision(1), *located[1])
    older = desk.shown()
    assert desk.decide("rejection") is desk.decide("rejection") is None
    assert desk.decide("acceptance", older) == "teach-page-stale"
    assert desk.decide("reconsideration") is desk.decide("acceptance") is None
    assert desk.learned() == {"<i>red": 6}
    shelf = {"library": "library", "state": "accepted", "herb": "<i>red", "lot": "r-1"}
    assert desk.http.get("/teach/trays", params=shelf).text.count('class="piece kept"') == 6
    assert desk.decide("rejection") is None
    assert desk.learned() == {}


def test_an_expert_cannot_train_by_accepting(desk, located):
    desk.send(desk.revision(1), *located[1])
    asked = {"trays": desk.shown(), "train": True}
    assert desk.http.post("/api/teach/acceptance", json=asked).status_code == 403
    assert desk.learned() == {}


def test_a_dropped_photo_counts_once_and_moves_only_when_rejected(desk):
    def drop(herb, content=jpeg(tray(5, 0, seed=3))):  # noqa: B008
        files = {"photo": ("../<i>.jpg", content)}
        answer = desk.http.post("/api/teach/photos", data={"herb": herb}, files=files).json()
        return answer.get("code", answer.get("new"))

    assert [drop("red"), drop("Red"), drop("green")] == [True, False, "teach-photo-filed-otherwise"]
    assert drop("not a seed") == "pool-class-reserved"
    [shown] = desk.shown()
    assert desk.http.get(f"/teach/pictures/{shown[:32]}.jpg").content.startswith(b"\xff\xd8")
    assert desk.decide("rejection") is None
    assert drop("green") is True
    assert desk.decide("acceptance") is None
    assert desk.learned() == {"green": 5}


def test_a_fleet_gets_waves_and_an_old_page_undoes_no_rollback(desk):
    cloud, operator = desk.cloud, client(desk.app, "operator")
    admit(cloud.store, "Busan")
    first, second = (approved(cloud.registry, colour_library(seed=seed)) for seed in (1, 2))
    rollouts.start(cloud, first, (), Limits(), "operator")
    page = operator.get("/teach", params={"library": "herbs"}).text
    saw = {"if-match": re.search('data-revision="(.*?)"', page)[1]}

    def release(version):
        url = f"/api/teach/versions/{version.sha256}/release"
        answer = operator.post(url, json={}, headers=saw)
        return None if answer.is_success else answer.json()["code"]

    assert release(first) == "teach-version-not-latest"
    assert release(second) is None
    assert [(each.stable, each.candidate) for each in progress(cloud)] == [(1, 2)]
    assert "0 of 2" in operator.get("/teach", params={"library": "herbs"}).text
    rollouts.steer(cloud, "herbs", "roll back", "operator")
    assert release(second) == "changed-meanwhile"


def test_a_version_that_a_gate_blocks_reaches_no_station_without_a_reason(desk):
    cloud, operator = desk.cloud, client(desk.app, "operator")
    cloud.registry.make_keys(PASSPHRASE)
    version = add_version(cloud.registry, colour_library())  # It has no pool to be tested on.

    def release(**given):
        url = f"/api/teach/versions/{version.sha256}/release"
        operator.post(url, json={"passphrase": PASSPHRASE, **given}).raise_for_status()
        wait_for(lambda: desk.app.state.jobs.latest("compare", version.sha256).ended_at)
        return operator.get("/teach", params={"library": "herbs"}).text

    assert 'name="override"' in release()
    assert progress(cloud) == []
    assert "0 of 1" in release(override="A first trial")


def test_the_advice_asks_for_what_the_trainer_and_the_split_need():
    from herbx_trainer.library.building import LEAST_OF_A_CLAIM

    nothing = Stock("red", pieces=0, lots=0, tested=GateSettings().min_specimens)
    assert nothing == Stock("red", 0, 0)
    assert (nothing.short_of_training, nothing.more_lots) == (LEAST_OF_A_CLAIM, MIN_LOTS)
    assert nothing.more_pieces * TEST_SHARE == pytest.approx(1.2 * nothing.tested)


def test_lots_that_share_their_names_with_another_herbs_are_not_called_enough():
    def advice(lots_of_green):
        trays = [("red", f"lot-{n}", 100) for n in range(MIN_LOTS)]
        trays += [("green", f"{lots_of_green}-{n}", 100) for n in range(MIN_LOTS)]
        shared = Pages("herbx_cloud.console").environments["en"].get_template("teaching.html")
        return shared.module.stock(stocks(trays)["red"])

    assert "Enough pieces and lots." in advice("seized")
    assert "lots of one name count as one" in advice("LOT")
