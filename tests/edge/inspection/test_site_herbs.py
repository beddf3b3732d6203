"""A station offers only its site's herbs, and finishes its open lots whatever is taken from it."""

import pytest

from herbx_protocol.plan import ModelPlan, Plan, Reach
from tests.edge.calls import LOT, models_of, ok, open_lot, recall
from tests.support.agents import SIGNED, jpeg
from tests.support.bundles import colour_library, tray
from tests.support.releases import install
from tests.support.services import wait_for

FIRST, SECOND = colour_library(screening=("yellow",)), colour_library()


@pytest.fixture
def api(home, pins, start):
    install(home / "models", FIRST, 1)
    install(home / "models", SECOND, 2)
    return start()


def grant(api, herbs, stable=SECOND):
    """Of the library. The site gets nothing of the model `red`."""
    plans = [
        ModelPlan(
            name="herbs",
            stable=stable.sha256,
            earlier=(FIRST.sha256,),
            reach=Reach(sites={"인천": herbs}),
        ),
        models_of(api).state.plan_for("red").model_copy(update={"reach": Reach(elsewhere=())}),
    ]
    models_of(api).follow(Plan(at_sites=plans), "device", "인천")
    wait_for(lambda: "red" not in models_of(api).serving())


def refusal(api, claim):
    return api.post("/lots", json=LOT | {"reference": "L-2", "claim": claim}).json()["code"]


def add(api, lot, seed):
    return ok(api.post(f"{lot}/trays", content=jpeg(tray(0, 4, seed))))["lot"]


def test_only_the_sites_herbs_can_be_claimed_but_an_open_lot_goes_on(api):
    lot = open_lot(api, claim="green")
    before = add(api, lot, 1)
    grant(api, ("red",))
    assert [each["claim"] for each in api.get("/claims").json()] == ["red"]
    assert api.get(lot).json() == before
    assert refusal(api, "green") == "claim-not-at-site"
    loose = api.post("/trays?claim=yellow", content=jpeg(tray(2, 3)))
    assert loose.json()["code"] == "claim-not-at-site"
    open_lot(api, reference="L-3")
    assert len(add(api, lot, 2)["trays"]) == 2
    assert "green" in api.get("/screen/checks").text
    assert api.app.state.agent.station.judge_for("green").herb == "green"


def test_open_lot_outlasts_its_model_a_restart_and_a_recall(api, start):
    lot = open_lot(api, claim="green")
    add(api, lot, 1)
    grant(api, ())
    api = start()
    assert api.get("/claims").json() == []
    assert refusal(api, "green") == "station-site-gets-nothing"
    assert add(api, lot, 2)["model"]["version"] == 2

    models = models_of(api)
    recall(api, SECOND.sha256, models.state.approved[FIRST.sha256])
    grant(api, (), stable=FIRST)
    wait_for(lambda: "herbs" in models.serving())
    judged_again = add(api, lot, 3)
    assert (judged_again["model"]["version"], len(judged_again["trays"])) == (1, 3)

    assert api.post(f"{lot}/close", json=SIGNED).is_success
    models.wake()
    wait_for(lambda: not models.serving() and not models.slots.path(FIRST.sha256).exists())
    assert api.app.state.agent.status().warnings == ()
    assert "No herb is chosen" in api.get("/screen/new").text
