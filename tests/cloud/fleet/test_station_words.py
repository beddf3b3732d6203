import json

from herbx_base.phrases import phrase
from herbx_cloud.console.app import build_console
from herbx_cloud.fleet.devices import record_statuses
from tests.cloud.databases import both_databases
from tests.support.cloud import admit
from tests.support.console import client

NOTES = ["its note", "it failed", "no update"]
SOUND = phrase("frame-not-arrived", tray="<b>").to_json()


def nested(depth):
    said = SOUND
    for _ in range(depth):
        said = {"code": "invalid-values", "values": {"causes": said}}
    return said


UNSOUND = [
    {"code": "from-a-later-release", "values": {}},
    {"code": "frame-not-arrived", "values": {}},
    {"code": "frame-not-arrived", "values": {"tray": "a\0b"}},
    {"code": "frame-not-arrived", "values": {"tray": "a", "\0": 1}},
    {"code": "frame-not-arrived", "values": {"tray": {"time": "never"}}},
    {"code": "frame-not-arrived", "values": {"tray": {"a": "b"}}},
    {"code": "frame-not-arrived", "values": {"tray": "a" * 5000}},
    {"code": "invalid-values", "values": {"causes": {"code": "unknown", "values": {}}}},
    nested(60),
]


@both_databases
def test_a_stations_troubles_are_in_the_readers_language_or_else_in_its_own_words(cloud):
    device, http = admit(cloud.store), client(build_console(cloud), "viewer")

    def page(warning_phrases, failure_phrase):
        failure = {"name": "a", "sha256": "0" * 64, "attempt": 1, "cause": "it failed"}
        status = {
            "agent_version": "1",
            "warnings": ["its note"],
            "warning_phrases": warning_phrases,
            "releases": {
                "failures": [failure | {"phrase": failure_phrase}],
                "update_error": "no update",
                "update_phrase": failure_phrase,
            },
        }
        record_statuses(cloud.store, {device: json.dumps(status).encode()})
        return http.get(f"/fleet/{device}", headers={"accept-language": "ko"}).text

    shown = page([SOUND], nested(2))
    assert shown.count("트레이 &lt;b&gt;의 사진이 아직 도착하지 않았습니다") == 3
    assert [note for note in NOTES if note in shown] == []
    for phrases in ([], None), ([SOUND, SOUND], None), *(([each], each) for each in UNSOUND):
        shown = page(*phrases)
        assert [note for note in NOTES if note in shown] == NOTES, phrases

    record_statuses(cloud.store, {device: b"{"})
    shown = http.get(f"/fleet/{device}", headers={"accept-language": "ko"}).text
    assert "검사기의 상태 보고를 읽을 수 없습니다 (올바른 JSON이 아닙니다)" in shown
