from herbx_base.errors import UnavailableError
from herbx_cloud.console import accounts
from tests.support.console import client

KOREAN = {"accept-language": "ko-KR,ko;q=0.9"}
PAGE = {"accept": "text/html"}


def test_an_error_has_its_code_and_is_worded_for_the_caller(app):
    admin = client(app, "admin")
    assert admin.patch("/api/accounts/mina", json={"role": "viewer"}).json() == {
        "detail": "there is no account 'mina'",
        "code": "account-unknown",
        "values": {"name": "mina"},
        "retry": False,
        "message": "There is no account 'mina'.",
    }
    korean = admin.patch("/api/accounts/mina", json={"role": "viewer"}, headers=KOREAN).json()
    assert (korean["code"], korean["message"]) == ("account-unknown", "'mina' 계정이 없습니다.")
    page = admin.get(f"/lots/{'0' * 32}", headers=KOREAN | PAGE)
    assert (page.status_code, "로트는 도착하지 않았습니다." in page.text) == (404, True)
    wrong = client(app).post("/login", data={"name": "a", "password": "b"}, headers=KOREAN)
    assert "이름 또는 비밀번호가 틀렸습니다." in wrong.text


def test_the_frameworks_refusals_have_codes_and_repeat_no_password(app):
    admin = client(app, "admin")
    answers = [
        client(app).get("/api/me"),
        admin.get("/api/nothing"),
        admin.put("/api/me"),
        admin.patch("/api/accounts/admin", json={"password": "hunter2"}),
    ]
    assert [(each.status_code, each.json()["code"]) for each in answers] == [
        (401, "sign-in-needed"),
        (404, "no-such-address"),
        (405, "method-not-allowed"),
        (422, "invalid-values"),
    ]
    assert answers[0].headers["www-authenticate"] == "Bearer"
    assert "hunter2" not in answers[3].text


def test_a_bad_address_is_explained_without_the_rules_of_its_query(app):
    viewer = client(app, "viewer")
    bad = viewer.get("/lots?outcome=maybe&since=soon", headers=PAGE)
    assert bad.status_code == 422
    assert "The address has a value that this page cannot use (outcome, since)." in bad.text
    assert '<a href="/lots">Open this page afresh</a>' in bad.text
    mistyped = viewer.get("/lots/not-an-id", headers=PAGE)
    assert (mistyped.status_code, "0-9a-f" in mistyped.text) == (404, False)


def test_several_causes_are_also_given_one_by_one(app):
    fields = dict.fromkeys([f"field{number}" for number in range(12)], 1)
    body = client(app, "admin").patch("/api/accounts/admin", json=fields).json()
    assert (body["summary"], len(body["causes"])) == ("A value is not valid.", 11)
    assert (body["causes"][0], body["causes"][-1]) == ("field0: Unknown name.", "And 2 more.")


def test_a_throttled_password_may_be_tried_again_later(app):
    viewer, guess = (
        client(app, "viewer"),
        {"current": "a guess", "password": "long enough to be one"},
    )
    answers = [viewer.post("/api/me/password", json=guess) for _ in range(6)][-2:]
    assert [(each.status_code, each.json()["retry"]) for each in answers] == [
        (403, False),
        (429, True),
    ]


def test_only_someone_who_has_signed_in_learns_which_database_failed(app, monkeypatch):
    def fail(*_, **__):
        raise UnavailableError("database-failed", database="db.internal", cause="refused")

    admin = client(app, "admin")
    monkeypatch.setattr(accounts, "list_accounts", fail)
    told = admin.get("/api/accounts").json()
    assert (told["values"]["database"], told["retry"]) == ("db.internal", True)
    monkeypatch.setattr(accounts, "holder", fail)
    for answer in (
        client(app).get("/login"),
        client(app).get("/login", headers=PAGE),
        admin.get("/api/me"),  # Whose session cannot be checked.
    ):
        assert (answer.status_code, "db.internal" in answer.text) == (503, False)
    assert answer.json()["code"] == "cloud-unavailable"
