"""What every page does by itself while it stands open, seen on a few of them."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from herbx_cloud.console import accounts
from herbx_cloud.console.app import build_console
from herbx_cloud.fleet.membership import revoke
from herbx_cloud.labelling.pool.pools import Pool
from tests.support.browser import open_page
from tests.support.cloud import PASSPHRASE, admit
from tests.support.console import PASSWORD, account, client, served, sign_in


def refresh(page):
    page.evaluate("live.refresh()")


@pytest.mark.browser
def test_a_page_follows_the_cloud_without_disturbing_its_reader_or_says_that_it_cannot(cloud):
    devices = [admit(cloud.store, f"Site {number:02}") for number in range(30)]
    with ExitStack() as running, open_page(refusals=[401, "ERR_"]) as page:
        url = running.enter_context(served(cloud))
        sign_in(page, f"{url}/fleet", account(cloud, "operator"))
        stale, link = page.locator("#stale"), page.locator(f"a[href='/fleet/{devices[15]}']").last
        page.fill("[name=q]", "half typed")
        link.focus()
        link.evaluate("link => getSelection().selectAllChildren(link)")
        page.evaluate("scrollTo(0, 400)")
        revoke(cloud.store, devices[15], "stolen")  # Which moves its row to the end.
        expect(page.locator("tbody tr").last).to_contain_text("Revoked")
        expect(link).to_be_focused()
        assert page.evaluate("getSelection().toString()") == "Site 15"
        assert page.evaluate("scrollY") >= 300
        assert page.input_value("[name=q]") == "half typed"

        page.goto(f"{url}/fleet/{devices[0]}")
        page.click("[data-open=revoke]")
        page.keyboard.type("it was")
        revoke(cloud.store, devices[0], "by another")  # The page no longer has that dialog.
        refresh(page)
        expect(page.locator("main")).to_contain_text("by another")
        page.keyboard.type(" lost")
        assert page.input_value("dialog[open] [name=reason]") == "it was lost"
        page.keyboard.press("Escape")
        expect(page.locator("dialog")).to_have_count(0)

        page.context.set_offline(True)
        expect(stale).to_contain_text("did not answer", use_inner_text=True)
        expect(stale).to_be_in_viewport()
        page.context.set_offline(False)
        expect(stale).to_be_hidden()
        accounts.set_password(cloud.store, "operator", PASSWORD)
        refresh(page)
        expect(stale).to_contain_text("Your session has ended.")
        stale.get_by_role("link", name="Sign in").click()
        sign_in(page, page.url, "operator")
        assert page.url == f"{url}/fleet/{devices[0]}"
        expect(stale).to_be_hidden()
        running.close()
        refresh(page)
        expect(stale).to_be_visible()


def test_an_unchanged_page_is_not_sent_again(cloud):
    http, asking = client(build_console(cloud), "viewer"), {"x-refresh": "timed"}
    asking["if-none-match"] = http.get("/fleet", headers=asking).headers["etag"]
    assert http.get("/fleet", headers=asking).status_code == 304
    admit(cloud.store)
    assert http.get("/fleet", headers=asking).status_code == 200


@pytest.mark.browser
def test_a_form_changes_only_what_was_asked_and_only_once(cloud):
    cloud.registry.make_keys(PASSPHRASE)
    mina, sent = account(cloud, "viewer", "mina"), []
    with served(cloud) as url, open_page(refusals=[400, 412, "ERR_"]) as page:
        sign_in(page, f"{url}/account", account(cloud, "admin"))
        page.on("request", lambda each: each.method == "PATCH" and sent.append(each.post_data_json))
        change, dialog = page.locator("tr", has_text=mina).locator("[data-open]"), "dialog[open]"

        change.click()
        page.select_option(f"{dialog} select", "admin")
        page.click(f"{dialog} [data-close]")
        change.click()
        page.fill(f"{dialog} [name=password]", "another long password")
        page.dblclick(f"{dialog} .primary")
        expect(page.locator("form[aria-busy], dialog[open]")).to_have_count(0)
        assert sent == [{"password": "another long password"}]

        change.click()
        accounts.set_enabled(cloud.store, mina, False)
        refresh(page)
        page.select_option(f"{dialog} select", "expert")
        page.click(f"{dialog} .primary")
        expect(page.locator("#failures")).to_contain_text("has changed since the page showed it")
        found = accounts.find(cloud.store, mina)
        assert (found.role, bool(found.disabled_at)) == ("viewer", True)

        # The cloud makes the token, and its answer is lost.
        page.route("**/api/tokens", lambda route: (route.fetch(), route.abort()), times=1)
        page.fill("[name=purpose]", "nightly")
        page.press("[name=purpose]", "Enter")
        expect(page.locator("#failures")).to_contain_text("did not answer")
        page.press("[name=purpose]", "Enter")
        expect(page.locator("#new-token")).to_be_visible()
        assert len(accounts.list_tokens(cloud.store)) == 1

        page.goto(f"{url}/fleet")
        page.click("[data-open=enrol]")
        page.keyboard.type("Busan\n")
        expect(page.locator("#enrol [data-field=token]")).not_to_be_empty()
        expect(page.locator("form[aria-busy]")).to_have_count(0)
        page.keyboard.press("Escape")
        page.click("[data-open=enrol]")
        assert page.input_value("#enrol [name=site]") == ""
        assert page.text_content("#enrol [data-field=token]") == ""


@pytest.mark.browser
def test_a_failure_stays_in_view_until_it_is_dismissed(cloud):
    Pool.declare(cloud.store, ["real", "fake"], "real")
    with served(cloud) as url, open_page(360, 300, refusals=[400]) as page:
        sign_in(page, f"{url}/account", account(cloud, "admin"))
        page.evaluate("scrollTo(0, 9999); showFailure(new Error('No network.'), 'A label')")
        failure = page.locator("#failures .failure")
        expect(failure).to_be_in_viewport(ratio=1)
        page.keyboard.type("n \n")
        page.goto(f"{url}/review/import")
        expect(failure).to_contain_text("No network.")
        failure.get_by_role("button", name="Dismiss").click()
        page.reload()
        expect(failure).to_have_count(0)

        rows = b"specimen,label\nnone,real\nnor this,fake\n"
        page.set_input_files("[type=file]", {"name": "a.csv", "mimeType": "", "buffer": rows})
        page.get_by_role("button", name="Import").click()
        expect(failure.locator("li")).to_contain_text(["Row 2", "Row 3"])
