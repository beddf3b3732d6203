"""Sites get the models and herbs that are chosen for them."""

import json
import uuid

import pytest

from herbx_base.errors import RefusedError
from herbx_cloud.fleet.attention import conditions
from herbx_cloud.fleet.devices import list_devices, record_statuses
from herbx_cloud.release import distribution, rollouts, sites
from herbx_cloud.release.progress import awaiting, progress
from herbx_protocol.plan import PLAN_TARGET
from herbx_registry.rollout.health import Limits
from herbx_registry.rollout.steps import Wave
from herbx_store.schema.base import now
from herbx_store.schema.records import lots
from tests.protocol.other_station import to_serve
from tests.support.bundles import colour_bundle, colour_library
from tests.support.cloud import PASSPHRASE, admit, token
from tests.support.releases import approved

V1, V2 = (colour_bundle(seed=seed) for seed in (1, 2))
LIBRARY = colour_library()


def choose(fleet, *named, herbs=None, name="red", **how):
    move = sites.choosing(fleet.cloud, name, named, herbs, **how)
    foreseen = rollouts.foresee(fleet.cloud, move)
    rollouts.make(fleet.cloud, move, "operator")
    return foreseen


def undo(fleet):
    rollouts.make(fleet.cloud, sites.undoing(fleet.cloud, "red"), "operator")


def troubles(fleet):
    found = conditions(fleet.cloud, list_devices(fleet.cloud.store))
    return {each.device.site: [str(t.said) for t in each.troubles] for each in found}


def older_agent(fleet, site):
    device = admit(fleet.cloud.store, site)
    record_statuses(fleet.cloud.store, {device: b'{"agent_version": "0.1.0"}'})
    return device


def served_by_older_agent(fleet, device):
    """By the rule of the first release, which reads only `models`."""
    [model] = json.loads(fleet.registry.file(PLAN_TARGET))["models"]
    return to_serve(model, device)


def test_first_version_goes_only_to_chosen_sites_also_for_later_stations(fleet):
    busan, incheon = fleet.station("Busan"), fleet.station("Incheon")
    token(fleet.cloud, "Daegu")
    version = approved(fleet.registry, V1)
    assert not choose(fleet, " busan", "Daegu", only=True).is_outage
    assert (progress(fleet.cloud), awaiting(fleet.cloud).stopped) == ([], [])
    rollouts.start(fleet.cloud, version, [], Limits(), "operator")
    daegu, jeju = fleet.station("Daegu"), fleet.station("Jeju")
    for station, number in ((busan, 1), (daegu, 1), (incheon, None), (jeju, None)):
        station.update_to(number)
        station.report()
        assert station.models.slots.path(V1.sha256).exists() == bool(number)
    [release] = progress(fleet.cloud)
    assert release.arrived == len(release.stations) == 2
    said = troubles(fleet)
    assert "nobody has chosen for Jeju" in said.pop("Jeju")[0]
    assert said == {"Busan": [], "Daegu": [], "Incheon": []}

    incheon.identity.site = "Busan"  # As when it is enrolled again there.
    incheon.update_to(1)


def test_choice_is_foreseen_recorded_once_and_undone_once(fleet):
    station, _ = fleet.station("Busan"), fleet.station("Incheon")
    fleet.release(V1)
    station.update_to(1)
    before = fleet.registry.published().track("red")
    foreseen = choose(fleet, "Busan", herbs=())
    assert [each.code for each in foreseen.said] == [
        *("sites-get", "sites-later-get", "sites-open-lots-go-on", "sites-left-idle"),
        *("stations-give-up", "stations-stay"),
    ]
    assert choose(fleet, "Busan", herbs=()).said[0].code == "sites-as-chosen"
    *_, rolled_out, chosen = fleet.registry.ledger()
    assert (rolled_out.action, chosen.action) == ("roll out", "choose sites")
    assert chosen.consequences == foreseen
    station.update_to(None)

    undo(fleet)
    station.update_to(1)
    with pytest.raises(RefusedError, match="to take back"):
        undo(fleet)
    move = sites.choosing(fleet.cloud, "red", ["Incheon"], ())
    with pytest.raises(RefusedError) as stale:
        rollouts.make(fleet.cloud, move, "operator", seen=before)
    assert stale.value.code == "release-changed-meanwhile"


@pytest.mark.parametrize(
    ("named", "how", "code"),
    [
        (["Busn"], {}, "sites-unknown"),
        ([], {}, "sites-or-every"),
        (["Busan"], {"every": True}, "sites-or-every"),
        (["Busan"], {"herbs": (), "only": True}, "sites-only-unclear"),
        (["Busan"], {"herbs": ["blue"]}, "claim-unknown"),
    ],
)
def test_unclear_choice_is_refused(fleet, named, how, code):
    admit(fleet.cloud.store, "Busan")
    approved(fleet.registry, V1)
    with pytest.raises(RefusedError) as refused:
        choose(fleet, *named, **how)
    assert refused.value.code == code


def test_waves_and_pins_take_only_chosen_sites(fleet):
    chosen = [admit(fleet.cloud.store, site) for site in ("Busan", "Daegu")]
    others = [admit(fleet.cloud.store, "Incheon") for _ in range(20)]
    first = fleet.release(V1)
    choose(fleet, "Busan", "Daegu", only=True)
    second = approved(fleet.registry, V2)
    with pytest.raises(RefusedError, match="Incheon is not among"):
        rollouts.start(fleet.cloud, second, [Wave(sites=("Incheon",))], Limits(), "operator")
    with pytest.raises(RefusedError, match="Incheon is not among"):
        rollouts.pin(fleet.cloud, first, others[0], "operator")
    rollouts.start(fleet.cloud, second, [Wave(share=0.05)], Limits(), "operator")
    planned = {each.device: each for each in progress(fleet.cloud)[0].stations}
    assert sorted(planned[device].planned for device in chosen) == [1, 2]
    assert len(planned) == 2

    canary = next(each.site for each in planned.values() if each.planned == 2)
    choose(fleet, canary, herbs=())
    assert progress(fleet.cloud)[0].next_step.code == "wave-empty"
    undo(fleet)
    assert progress(fleet.cloud)[0].next_step.code == "wave-waiting"


def test_rollback_and_recall_land_at_chosen_sites(fleet):
    station, older = fleet.station("Busan"), older_agent(fleet, "Busan")
    first = fleet.release(V1)
    choose(fleet, "Busan", only=True)
    fleet.release(V2)
    station.update_to(2)
    assert served_by_older_agent(fleet, older) == V2.sha256
    rollouts.steer(fleet.cloud, "red", "roll back", "operator")
    station.update_to(1)
    assert served_by_older_agent(fleet, older) == V1.sha256
    fleet.registry.recall([first.sha256], "operator", "a drill", PASSPHRASE)
    station.update_to(None)
    station.report()
    assert served_by_older_agent(fleet, older) is None
    assert awaiting(fleet.cloud).stopped == ["red"]
    assert "recalled" in troubles(fleet)["Busan"][0]
    choose(fleet, herbs=(), every=True)
    assert (awaiting(fleet.cloud).stopped, troubles(fleet)) == ([], {"Busan": []})


def test_older_agents_obey_and_finish_their_lots(fleet):
    busan, incheon, busy = (older_agent(fleet, site) for site in ("Busan", "Incheon", "Incheon"))
    fleet.release(V1)
    texts = dict.fromkeys(("site", "reference", "supplier", "claim", "outcome"), "")
    lot = {"id": uuid.uuid4().hex, "revision": 1, "device_id": busy, "received_at": now()}
    lot |= {"model_name": "red", "model_sha256": V1.sha256, "record": {"closed_at": None}}
    with fleet.cloud.store.write() as connection:
        connection.execute(lots.insert().values(lot | texts))
    assert choose(fleet, "Busan", only=True).older == 2
    served = [served_by_older_agent(fleet, each) for each in (busan, incheon, busy)]
    assert served == [V1.sha256, None, V1.sha256]

    later = [older_agent(fleet, site) for site in ("Busan", "Jeju")]
    with fleet.cloud.store.write() as connection:
        connection.execute(lots.update().values(record={"closed_at": now().isoformat()}))
    distribution.ReleaseLoop(fleet.cloud).step()
    served = [served_by_older_agent(fleet, each) for each in (*later, busy)]
    assert served == [V1.sha256, None, None]
    serial = fleet.registry.published().plan.serial
    distribution.ReleaseLoop(fleet.cloud).step()
    assert fleet.registry.published().plan.serial == serial


def test_library_goes_to_its_sites_although_others_cannot_read_it(fleet):
    station, _ = fleet.station("Busan"), older_agent(fleet, "Incheon")
    version = approved(fleet.registry, LIBRARY)
    choose(fleet, "Busan", name="herbs", herbs=["Red", "green"], only=True)
    rollouts.start(fleet.cloud, version, [], Limits(), "operator")
    station.update_to(1, "herbs")
    assert station.models.state.grant("herbs") == ("green", "red")
    with pytest.raises(RefusedError) as refused:
        choose(fleet, "Incheon", name="herbs")
    assert refused.value.code == "rollout-stations-too-old"
