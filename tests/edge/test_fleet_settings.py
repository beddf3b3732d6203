"""A real registry signs, and a station's own updater follows."""

import json
import shutil

import pytest
from fastapi import Response
from pydantic import BaseModel

from herbx_base.errors import HerbxError, RefusedError
from herbx_cloud import backup
from herbx_cloud.fleet.devices import record_statuses
from herbx_cloud.fleet.settings import editions, edits
from herbx_edge.fleet_settings import SentSettings
from herbx_edge.home import AgentHome
from herbx_edge.inspection.inspectors import Inspectors
from herbx_edge.inspection.judges import Judges
from herbx_edge.settings import STATION_ONLY, AgentSettings
from herbx_lots.specifications import Specifications
from herbx_lots.specifying import Amending
from herbx_protocol.fleet_settings import SAFE_SETTINGS, Scope, safe_value
from herbx_protocol.lots import Specification
from herbx_protocol.plan import SETTINGS_TARGETS, TARGETS_ROUTE
from herbx_protocol.status import DeviceStatus
from tests.support.bundles import colour_bundle
from tests.support.cloud import PASSPHRASE
from tests.support.releases import Fleet
from tests.support.services import wait_for

RED = colour_bundle()


class Desk:
    """A station, with what follows the fleet's settings and what reads them."""

    def __init__(self, fleet, site="Busan", **own):
        self.station, self.own, self.fleet = fleet.station(site), AgentSettings(**own), fleet
        self.home = AgentHome(self.station.folder.with_suffix(".home"))
        (self.home / "").mkdir(parents=True)
        self.pins = Inspectors(self.home / "pins.json")
        self.specifications = Specifications(self.home.herbx_home)
        self.restart()

    def restart(self):
        judges = Judges(self.station.models, self.specifications, self.station.id, True)
        self.sent = SentSettings(self.home, self.own, self.station.identity, judges, lambda: None)
        self.station.updater.on_targets = self.sent.follow

    def look(self):
        """Returns the version in force, and the codes of its warnings."""
        self.station.updater.check()
        status = DeviceStatus(
            agent_version="0", releases=self.station.models.status(), settings=self.sent.status()
        )
        record_statuses(
            self.fleet.cloud.store, {self.station.id: status.model_dump_json().encode()}
        )
        return status.settings.version, *(each.code for each in self.sent.warnings())

    def limit(self):
        return self.specifications.of(RED.manifest, None).limit

    def signs(self, name, pin):
        try:
            return self.pins.verify(name, pin) == name
        except HerbxError as error:
            return error.code

    def choose(self, name, code, pin):
        try:
            return self.pins.set_by_code(name, code, pin, pin)
        except HerbxError as error:
            return error.code


def sign(fleet, edit):
    return editions.sign(fleet.cloud, edit, "mina", PASSPHRASE)


def limit(text, site=None):
    return edits.specify(site, "red", Amending("red", text).of)


def foreseen(fleet, edit):
    return {each.code: str(each) for each in editions.foresee(fleet.cloud, edit).said}


def names_of(shape, table=""):
    for name, field in shape.model_fields.items():
        is_table = isinstance(field.default, BaseModel)
        yield from names_of(type(field.default), f"{name}.") if is_table else [table + name]


def test_every_setting_is_classed_and_only_these_can_be_sent():
    assert sorted(names_of(AgentSettings)) == sorted([*SAFE_SETTINGS, *STATION_ONLY])
    assert sorted(SAFE_SETTINGS) == [
        *("folder.claim", "folder.model", "folder.settle_s"),
        *("upload.max_kb_per_s", "upload.warn_below_mb"),
    ], "think of trust, addresses, paths, credentials and kept records before you add one"
    for name in [*STATION_ONLY, "upload", "tuf_root"]:
        with pytest.raises(RefusedError, match="not a setting that the cloud may send"):
            edits.set_value(None, name, "1")


@pytest.mark.parametrize("text", ["0", "-1", "inf", "nan", "1e99", "fast", "", "1,5"])
@pytest.mark.parametrize("name", [each for each in SAFE_SETTINGS if each.endswith(("_s", "_mb"))])
def test_no_value_that_would_stall_a_station_can_be_sent(name, text):
    with pytest.raises(RefusedError, match="cannot be sent with that value"):
        safe_value(name, text)


@pytest.mark.parametrize("text", ["1,000", "1,000,000", "12,5", "1.000,5", " 1,000.5 "])
def test_a_number_with_a_comma_is_refused_with_the_reason(text):
    with pytest.raises(RefusedError, match="could mark thousands or decimals: write it without"):
        edits.set_value(None, "upload.max_kb_per_s", text)


def test_words_with_a_comma_are_not_taken_for_such_a_number():
    with pytest.raises(RefusedError, match="must be a finite number"):
        edits.set_value(None, "upload.max_kb_per_s", "fast, please")
    assert safe_value("folder.claim", "1,000") == "1,000"


def test_a_sites_own_goes_before_the_fleets_and_that_before_a_stations(fleet):
    busan, seoul = Desk(fleet, upload={"max_kb_per_s": 50}), Desk(fleet, "Seoul")
    busan.specifications.put("red", Specification(herb="RED", limit=0.05))
    busan.specifications.put("ginseng", Specification(herb="ginseng", limit=0.1))
    assert busan.look() == (0,)
    assert "RED (Busan)" in foreseen(fleet, limit("2%"))["fleet-settings-override"]
    cap = edits.set_value(None, "upload.max_kb_per_s", "500")
    assert "Busan" in foreseen(fleet, cap)["fleet-settings-kept-at-station"]
    for edit in (limit("2%"), limit("1%", "Seoul"), cap):
        sign(fleet, edit)
    assert busan.look() == seoul.look() == (3,)
    assert (busan.limit(), seoul.limit()) == (0.02, 0.01)
    assert [each.herb for each in busan.specifications.all()] == ["ginseng", "red"]
    assert [each.sent.in_force.upload.max_kb_per_s for each in (busan, seoul)] == [50, 500]
    with pytest.raises(RefusedError, match="set in the cloud"):
        busan.specifications.put("red", Specification(herb="red", limit=0.5))
    assert {"fleet-specification-looser", "fleet-settings-kept-at-site"} <= {
        *foreseen(fleet, limit("3%"))
    }

    seoul.restart()  # And it has not heard from the cloud since.
    assert (seoul.limit(), seoul.sent.in_force.upload.max_kb_per_s) == (0.01, 500)
    sign(fleet, edits.go_back(editions.of_version(fleet.cloud, 0)))
    assert (busan.look(), busan.limit()) == (seoul.look(), 0.05) == ((4,), 0.05)
    assert seoul.sent.in_force == seoul.own


def test_a_bad_station_setting_waits_and_holds_up_no_limit_or_removal(fleet):
    desk = Desk(fleet)
    desk.pins.set("Kim", "1111")
    fleet.release(RED)
    sign(fleet, edits.set_value(None, "folder.claim", "red"))
    sign(fleet, edits.add_inspectors("Busan", ["Kim"]))
    desk.station.update_to(1)
    sign(fleet, edits.set_value(None, "folder.claim", "ginseng"))
    sign(fleet, lambda now: limit("1%")(edits.remove_inspector("Busan", "Kim")(now)))
    for _ in ("now", "after a restart"):
        assert desk.look() == (4, "fleet-settings-set-back")
        assert "ginseng" in str(desk.sent.warnings()[0])
        assert (desk.limit(), desk.signs("Kim", "1111")) == (0.01, "inspector-not-listed")
        desk.restart()
        assert (desk.sent.in_force.folder.claim, desk.sent.status().refused) == ("red", 4)
    fleet.release(colour_bundle("ginseng"))
    desk.station.update_to(1, "ginseng")
    assert (desk.look(), desk.sent.in_force.folder.claim) == ((4,), "ginseng")
    assert desk.sent.status().refused is None


def test_a_station_takes_no_unsafe_setting_even_if_it_is_signed(fleet):
    desk = Desk(fleet)
    for version, (name, value) in enumerate(
        [*((each, 1) for each in ("api.host", "upload.keep_days")), ("upload.max_kb_per_s", 0.01)],
        1,
    ):
        scope = Scope(settings={name: value})
        sign(fleet, lambda now, scope=scope: now.model_copy(update={"fleet": scope}))
        assert desk.look() == (0, "fleet-settings-rolled-back")
        assert name in str(desk.sent.warnings()[0])
        assert (desk.sent.in_force, desk.sent.status().refused) == (desk.own, version)
    later = Scope(settings={"of.a_later_release": 1})
    sign(fleet, lambda now: now.model_copy(update={"fleet": later}))
    assert (desk.look(), desk.sent.in_force) == ((4,), desk.own)
    sign(fleet, lambda now: limit("2%")(now).model_copy(update={"format": 2}))
    assert desk.look() == (4, "fleet-settings-rolled-back")
    assert "upgrade Herb-X" in str(desk.sent.warnings()[0])


def test_only_what_was_signed_is_taken_and_only_once(fleet):
    desk = Desk(fleet)
    sign(fleet, limit("2%"))
    [change] = editions.history(fleet.cloud)
    path = TARGETS_ROUTE + SETTINGS_TARGETS + change.sha256
    looser = fleet.http.get(path).content.replace(b"0.02", b"0.50")
    fleet.answers[path] = lambda _: Response(looser)
    fleet.release(RED)
    with pytest.raises(RefusedError, match="could not be fetched as it was signed"):
        desk.look()
    wait_for(lambda: desk.station.version() == 1)  # It kept no model from the station.
    assert desk.specifications.all() == []
    fleet.answers.clear()
    assert desk.look() == (1,)

    fleet.requests.clear()
    second = fleet.release(colour_bundle(seed=2))
    fleet.registry.recall([second.sha256], "mina", "a drill", PASSPHRASE)
    for role in ("approval", "online", "root"):
        fleet.registry.rotate(role, "mina", PASSPHRASE, PASSPHRASE)
    desk.restart()
    assert desk.look() == (1,)
    assert not [each for each in fleet.requests if SETTINGS_TARGETS in each.url.path]
    assert Desk(fleet).look() == (1,)
    sign(fleet, limit("1%"))
    assert (desk.look(), desk.limit()) == ((2,), 0.01)


def test_a_download_that_breaks_goes_on_from_where_it_was(fleet):
    desk = Desk(fleet)
    sign(fleet, limit("2%"))
    path = TARGETS_ROUTE + SETTINGS_TARGETS + editions.history(fleet.cloud)[0].sha256
    whole = fleet.http.get(path).content
    cut = {"Content-Length": str(len(whole))}
    fleet.answers[path] = lambda _: Response(whole[:50], headers=cut)
    with pytest.raises(RefusedError, match="could not be fetched"):
        desk.look()
    fleet.answers.clear()
    assert (desk.look(), desk.limit()) == ((1,), 0.02)
    assert fleet.requests[-1].headers["Range"] == "bytes=50-"


def test_an_inspector_takes_their_own_name_once_and_loses_it_for_good(fleet):
    desk, offline, seoul = Desk(fleet), Desk(fleet), Desk(fleet, "Seoul")
    for each in (desk, offline, seoul):
        each.pins.set("Kim", "1111")
    desk.pins.set("Park", "2222")
    desk.look()
    adding = edits.add_inspectors("Busan", ["Kim", "Lee"])
    assert "sign: Park (Busan)" in foreseen(fleet, adding)["fleet-settings-shut-out"]
    codes = sign(fleet, adding).codes
    assert desk.look() == offline.look() == seoul.look() == (1,)
    assert (desk.signs("Kim", "1111"), desk.signs("Park", "2222")) == (True, "inspector-not-listed")
    assert desk.signs("Lee", "3333") == "pin-needs-code"
    with pytest.raises(RefusedError, match="not on this site's list"):
        desk.pins.set("Park", "2222")
    assert desk.choose("Lee", codes["Kim"], "1111") == "inspector-code-wrong"
    assert seoul.choose("Lee", codes["Lee"], "3333") == "inspector-code-spent"
    assert desk.choose("lee ", codes["Lee"].replace("-", " "), "3333") is None
    assert desk.choose("Lee", codes["Lee"], "4444") == "inspector-code-spent"
    assert desk.signs("Lee", "3333") is True
    guesses = [offline.choose("Lee", f"{n:012}", "3333") for n in range(6)]
    assert guesses[-2:] == ["inspector-code-wrong", "pin-throttled"]

    forgot = sign(fleet, edits.renew_code("Busan", "Lee")).codes
    sign(fleet, edits.remove_inspector("Busan", "Kim"))
    sign(fleet, limit("2%"))
    sign(fleet, edits.go_back(editions.of_version(fleet.cloud, 1)))
    desk.look()
    assert (desk.pins.names(), desk.signs("Lee", "3333")) == (["Lee"], True)
    assert desk.choose("Lee", codes["Lee"], "4444") == "inspector-code-wrong"
    assert desk.choose("Lee", forgot["Lee"], "4444") is None

    namesake = sign(fleet, edits.add_inspectors("Busan", ["Kim"])).codes
    for each in (desk, offline):  # One of them never saw the list without Kim.
        each.look()
        assert each.signs("Kim", "1111") == "pin-needs-code"
        assert each.choose("Kim", codes["Kim"], "1111") == "inspector-code-wrong"
        assert each.choose("Kim", namesake["Kim"], "5555") is None
    sign(fleet, edits.remove_inspector("Busan", "Lee"))
    sign(fleet, edits.hand_back("Busan"))
    assert desk.look() == seoul.look()
    assert (desk.pins.names(), seoul.pins.names()) == (["Kim", "Park"], ["Kim"])

    hashes = json.loads((desk.home / "pins.json").read_bytes())["inspectors"].values()
    secrets = [*(each["scrypt"] for each in hashes), codes["Lee"], codes["Lee"].replace("-", "")]
    stored = b"".join(each.read_bytes() for each in fleet.cloud.folder.rglob("*") if each.is_file())
    assert not [each for each in secrets if each.encode() in stored]


def test_a_pin_that_was_taken_away_does_not_come_back(fleet):
    desk = Desk(fleet)
    codes = sign(fleet, edits.add_inspectors("Busan", ["Kim", "Lee", "Park"])).codes
    namesake = sign(fleet, edits.add_inspectors("Seoul", ["Lee", "Park"])).codes
    desk.look()
    assert {desk.choose(name, code, "1111") for name, code in codes.items()} == {None}
    desk.pins.remove("Kim")
    assert desk.signs("Kim", "1111") == "pin-needs-code"
    assert desk.choose("Kim", codes["Kim"], "1111") == "inspector-code-spent"

    sign(fleet, edits.remove_inspector("Busan", "Lee"))
    desk.look()
    desk.station.identity.site = "Seoul"
    desk.look()
    assert desk.signs("Lee", "1111") == "pin-needs-code"
    assert {desk.choose(name, code, "2222") for name, code in namesake.items()} == {None}


def test_after_a_restore_the_older_version_is_refused_whatever_the_clock(fleet, tmp_path):
    desk = Desk(fleet)
    sign(fleet, limit("5%"))
    codes = sign(fleet, edits.add_inspectors("Busan", ["Kim", "Lee"])).codes
    desk.look()
    desk.choose("Lee", codes["Lee"], "3333")
    saved = backup.back_up(fleet.cloud, tmp_path / "backup")
    today = fleet.registry.clock
    fleet.registry.clock = lambda: today().replace(year=today().year + 4)
    sign(fleet, limit("1%"))
    sign(fleet, edits.remove_inspector("Busan", "Lee"))
    assert desk.look() == (4,)

    backup.restore(saved, tmp_path / "restored", lambda: PASSPHRASE)
    with Fleet(tmp_path / "restored") as restored:
        backup.resume(restored.cloud, (), (), "mina", PASSPHRASE)
        desk.fleet, desk.station.identity.http = restored, restored.http
        assert (desk.look(), desk.limit()) == ((4, "fleet-settings-older"), 0.01)
        again = edits.go_back(editions.current(restored.cloud))
        assert "Busan" in foreseen(restored, again)["fleet-settings-ahead"]
        assert sign(restored, again).version == 5
        assert (desk.look(), desk.limit()) == ((5,), 0.05)
        assert desk.signs("Lee", "3333") == "pin-needs-code"
        assert desk.choose("Lee", codes["Lee"], "3333") == "inspector-code-spent"
        with pytest.raises(editions.UnchangedError):
            sign(restored, again)


def test_a_damaged_copy_loosens_nothing_and_is_mended(fleet):
    desk = Desk(fleet)
    sign(fleet, limit("2%"))
    desk.look()
    paths = desk.home / "fleet-settings.json", desk.home / "fleet-settings.json.spare"
    paths[0].write_bytes(b"")
    desk.restart()
    assert (desk.limit(), desk.sent.mend().code) == (0.02, "file-was-damaged")
    paths[0].unlink()
    desk.sent.mend()
    assert paths[0].read_bytes() == paths[1].read_bytes()
    for path in paths:
        path.write_bytes(b"\0" * 100)
    desk.restart()
    with pytest.raises(HerbxError, match="nor its spare can be read"):
        desk.limit()
    assert (desk.look(), desk.limit()) == ((1,), 0.02)


def test_a_station_that_is_enrolled_elsewhere_drops_what_it_held(fleet, tmp_path):
    desk = Desk(fleet)
    for edit in (limit("2%"), limit("1%", "Seoul"), edits.add_inspectors("Busan", ["Kim"])):
        sign(fleet, edit)
    desk.look()
    desk.station.identity.site = "Seoul"
    assert (desk.look(), desk.limit(), desk.pins.invited()) == ((3,), 0.01, [])
    with Fleet(tmp_path / "another") as another:
        moved = Desk(another)
        shutil.copytree(desk.home / "", moved.home / "", dirs_exist_ok=True)
        moved.restart()
        assert (moved.look(), moved.specifications.all()) == ((0,), [])
