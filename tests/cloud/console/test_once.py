import threading
from concurrent.futures import ThreadPoolExecutor

from herbx_base.errors import UnavailableError
from herbx_cloud.console import accounts
from herbx_cloud.console.app import build_console
from tests.support.console import client

KEY = {"idempotency-key": "one"}


def make_token(http, purpose="nightly", headers=KEY):
    return http.post("/api/tokens", json={"purpose": purpose}, headers=headers)


def test_a_change_sent_many_times_at_once_is_done_once_and_all_get_its_answer(cloud):
    http, together = client(build_console(cloud), "viewer"), threading.Barrier(6)

    def send(_):
        together.wait()
        return make_token(http)

    with ThreadPoolExecutor(6) as threads:
        answers = {(each.status_code, each.json()["token"]) for each in threads.map(send, range(6))}
    assert [status for status, _ in answers] == [201]
    assert len(accounts.list_tokens(cloud.store)) == 1


def test_a_change_is_not_done_again_after_a_restart(cloud):
    make_token(client(build_console(cloud), "viewer"))
    again = make_token(client(build_console(cloud), "viewer"))
    assert (again.status_code, again.json()["code"]) == (409, "change-sent-before")
    assert len(accounts.list_tokens(cloud.store)) == 1


def test_a_key_is_one_persons_for_one_change_and_without_one_each_sending_acts(cloud):
    app = build_console(cloud)
    mina, joon = (client(app, "viewer", name) for name in ("mina", "joon"))
    answers = [make_token(mina), make_token(joon), *(make_token(mina, headers={}) for _ in "ab")]
    assert len({each.json()["token"] for each in answers}) == 4
    assert make_token(mina, "another").json()["code"] == "change-key-reused"


def test_a_change_that_met_an_outage_may_be_sent_again(cloud, monkeypatch):
    def outage(*_):
        raise UnavailableError("cloud-unavailable")

    http = client(build_console(cloud), "viewer")
    with monkeypatch.context() as patch:
        patch.setattr(accounts, "make_token", outage)
        assert make_token(http).status_code == 503
    assert make_token(http).status_code == 201
