import re
from datetime import timedelta
from typing import get_args

import httpx2
import pytest
from fastapi.routing import APIRoute
from sqlalchemy import select
from starlette.routing import Mount
from typer.testing import CliRunner

from herbx.cli.main import app as herbx
from herbx_base.errors import RefusedError
from herbx_cloud.backup import back_up, restore
from herbx_cloud.cloud import Cloud
from herbx_cloud.console import accounts
from herbx_cloud.console.app import ROUTERS
from herbx_cloud.console.reference import role_of
from herbx_cloud.console.throttle import WINDOW_S, Throttle
from herbx_cloud.settings import CloudSettings
from herbx_store.schema.base import now
from herbx_store.schema.console import logins
from tests.support.browser import open_page
from tests.support.cloud import new_cloud, serving
from tests.support.console import PASSWORD, account, client, served, sign_in

ROUTES = [
    (method, route) for router in ROUTERS for route in router.routes for method in route.methods
]
ALLOWED = {
    "viewer": {"viewer", "expert", "operator", "admin"},
    "expert": {"expert", "admin"},
    "operator": {"operator", "admin"},
    "admin": {"admin"},
}
# Who may change what, stated apart from the routes. A change that is not listed fails the walk.
CHANGES = {
    "/logout|/lots/verify|/api/me/|/api/tokens": "viewer",
    "/api/review/(?!class|rulings)|/api/versions/.*/labels$": "expert",
    "/api/review/class|/api/versions(?!/.*/labels$)": "operator",
    "/api/(rollouts|sites|training|devices|enrolments|suppliers)": "operator",
    "/api/(accounts|notices|review/rulings)": "admin",
    "/api/fleet-settings/changes": "operator",
    "/api/fleet-settings/inspectors": "admin",
    "/api/teach/(photos|acceptance|rejection|reconsideration)": "expert",
    "/api/teach/(training|versions)": "operator",
}


def bearer(app, token):
    http = client(app)
    http.headers["authorization"] = f"Bearer {token}"
    return http


def test_every_route_needs_a_login_and_its_role(app):
    mounts = [each.path for each in app.routes if isinstance(each, Mount)]
    assert mounts == ["/shared", "/static"]
    assert len(app.routes) - len(mounts) in (len(ROUTERS) + 1, len(ROUTES) + 2)  # And /login.
    assert len(ROUTES) > 30
    people = {role: client(app, role) for role in get_args(accounts.Role)}
    strangers = [client(app), bearer(app, "herbx_guess")]
    for method, route in sorted(ROUTES, key=lambda each: each[1].path == "/logout"):
        assert isinstance(route, APIRoute)
        path, role = re.sub("{.*?}", "0" * 32, route.path), role_of(route.dependant)
        if method != "GET" or path.startswith(("/api/accounts", "/api/notices")):
            assert [role] == [CHANGES[start] for start in CHANGES if re.match(start, path)], path
        for stranger in strangers:
            assert stranger.request(method, path).status_code == 401, path
        if method != "GET":
            forged = people["admin"].request(method, path, headers={"x-csrf-token": "0"})
            assert forged.status_code == 403, path
        for name, person in people.items():
            status = person.request(method, path).status_code
            assert (status not in (401, 403)) == (name in ALLOWED[role]), (name, method, path)
            assert status < 500, path


def test_signing_in_leads_only_to_our_own_pages_and_signing_out_ends_the_session(app, cloud):
    login, http = (
        {"name": f" {account(cloud, 'viewer').upper()}", "password": PASSWORD},
        client(app),
    )
    wanted = http.get("/lots?site=a", headers={"accept": "text/html"}).headers["location"]
    assert http.post(wanted, data=login).headers["location"] == "/lots?site=a"
    for elsewhere in ("//example.test", "/\\example.test", "https://example.test", "/\t/a.test"):
        answer = http.post("/login", params={"next": elsewhere}, data=login)
        assert answer.headers["location"] == "/"
    assert "HttpOnly" in answer.headers["set-cookie"]
    secret, csrf = http.cookies["herbx_session_"], http.get("/account").text
    http.post("/logout", data={"csrf": re.search('name="csrf" value="(.*?)"', csrf)[1]})
    assert accounts.holder(cloud.store, secret, token=False) is None


@pytest.mark.parametrize("header", [{"origin": "http://a.test"}, {"sec-fetch-site": "same-site"}])
def test_another_sites_page_cannot_sign_anyone_in(app, cloud, header):
    login = {"name": account(cloud, "viewer"), "password": PASSWORD}
    assert client(app).post("/login", data=login, headers=header).status_code == 403


def test_guessing_is_throttled(app, cloud):
    name, http = account(cloud, "admin"), client(app)
    tries = [http.post("/login", data={"name": name, "password": p}) for p in [*"abcde", PASSWORD]]
    assert [each.status_code for each in tries] == [403] * 5 + [429]
    assert http.post("/login", data={"name": "x" * 40_000}).status_code == 413

    clock = [0]
    throttle = Throttle(lambda: clock[0])
    assert [throttle.attempt("a", "guesser") for _ in range(6)] == [0] * 5 + [WINDOW_S]
    assert throttle.attempt("a", "home") == 0
    assert [throttle.attempt(str(n), "sprayer") > 0 for n in range(31)] == [False] * 30 + [True]
    clock[0] = WINDOW_S
    assert throttle.attempt("a", "guesser") == 0


def test_a_new_password_lifts_a_lockout(app, cloud):
    name, http = account(cloud, "expert"), client(app)

    def sign_in_with(password):
        return http.post("/login", data={"name": name, "password": password}).status_code

    assert [sign_in_with(each) for each in [*"abcde", PASSWORD]][-1] == 429
    accounts.set_password(cloud.store, name, "set by the command line")
    assert sign_in_with("set by the command line") == 303


def test_a_token_lasts_until_it_is_revoked_expires_or_its_account_changes(app, cloud):
    admin, owner = client(app, "admin"), client(app, "operator")

    def script():
        return bearer(app, owner.post("/api/tokens", json={"purpose": "CI"}).json()["token"])

    first = script()
    assert first.get("/api/me").json()["role"] == "operator"
    assert first.post("/api/tokens", json={"purpose": "more"}).status_code == 400
    path = f"/api/tokens/{owner.get('/api/tokens').json()[0]['id']}"
    assert client(app, "expert").delete(path).status_code == 400
    assert owner.delete(path).status_code == 204
    assert first.get("/api/me").status_code == 401

    second = script()
    admin.patch("/api/accounts/operator", json={"role": "viewer"})
    assert second.post("/api/training").status_code == 403
    for enabled in (False, True):
        admin.patch("/api/accounts/operator", json={"enabled": enabled})
        assert second.get("/api/me").status_code == owner.get("/api/me").status_code == 401
    assert admin.patch("/api/accounts/a%00", json={"role": "viewer"}).status_code == 400
    assert "last admin" in admin.patch("/api/accounts/admin", json={"role": "viewer"}).text

    with cloud.store.write() as connection:
        connection.execute(logins.update().values(expires_at=now() - timedelta(seconds=1)))
    assert admin.get("/api/me").status_code == 401


def test_the_openapi_names_each_routes_role(app):
    paths = client(app, "viewer").get("/api/openapi.json").json()["paths"]
    assert paths["/api/training"]["post"]["x-role"] == "operator"
    assert all(route["description"] for each in paths.values() for route in each.values())


def test_init_makes_an_admin_only_with_a_chosen_password_and_a_restore_keeps_it(
    cloud, monkeypatch, tmp_path
):
    def run(*words):
        return CliRunner().invoke(herbx, words, catch_exceptions=False).stdout

    monkeypatch.setenv("HERBX_APPROVAL_PASSPHRASE", "a long passphrase")
    run("cloud", "init")
    assert accounts.list_accounts(cloud.store) == []
    monkeypatch.setenv("HERBX_PASSWORD", "short")
    with pytest.raises(RefusedError, match="12 to"):
        run("cloud", "init")
    monkeypatch.setenv("HERBX_PASSWORD", PASSWORD)
    run("cloud", "init", "--admin", "관리자")
    token = run("account", "token", "관리자", "nightly").strip()
    assert accounts.holder(cloud.store, token, token=True).role == "admin"
    with cloud.store.read() as connection:
        stored = str([connection.execute(select(t)).all() for t in (logins, accounts.accounts)])
    assert token not in stored
    assert PASSWORD not in stored

    restore(back_up(cloud, tmp_path / "backups"), tmp_path / "again", lambda: "a long passphrase")
    store = Cloud.open(tmp_path / "again").store
    assert accounts.check_password(store, "관리자", PASSWORD).role == "admin"
    assert accounts.holder(store, token, token=True) is None


def test_the_console_is_in_clear_only_on_loopback(cloud, tmp_path):
    assert CloudSettings().console_url(8080) == "http://127.0.0.1:8080"
    assert CloudSettings(console={"listen": "0.0.0.0"}).console.encrypted
    own = str(cloud.authority.server_file)
    with serving(new_cloud(cloud.folder.parent, **{"console.certificate": own})) as service:
        login = {"name": account(cloud, "viewer"), "password": PASSWORD}
        assert service.console_url.startswith("https://127.0.0.1:")
        answer = httpx2.post(
            f"{service.console_url}/login", data=login, verify=False, trust_env=False
        )
    assert "Secure" in answer.headers["set-cookie"]


@pytest.mark.browser
def test_an_admin_adds_an_account_and_a_token_in_the_browser(cloud):
    with served(cloud) as url, open_page() as page:
        sign_in(page, f"{url}/account", account(cloud, "admin"))
        page.click("[data-open=add]")
        page.fill("#add [name=name]", "김 민아")
        page.fill("#add [name=password]", PASSWORD)
        page.press("#add [name=password]", "Enter")
        page.click("[data-open=edit-2]")
        page.select_option("#edit-2 select", "expert")
        page.click("#edit-2 .primary")
        page.get_by_role("cell", name="Expert", exact=True).wait_for()
        page.fill("[name=purpose]", "nightly")
        page.press("[name=purpose]", "Enter")
        token = page.locator("#new-token:visible code").inner_text()
    assert accounts.holder(cloud.store, token, token=True).name == "admin"
    assert accounts.check_password(cloud.store, "김 민아", PASSWORD).role == "expert"
