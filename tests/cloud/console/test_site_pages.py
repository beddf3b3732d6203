from datetime import timedelta

import pytest
from playwright.sync_api import expect

from herbx_cloud.console.app import build_console
from herbx_cloud.fleet.devices import record_statuses
from herbx_cloud.release import rollouts, sites
from herbx_protocol.plan import Reach, ReleaseStatus
from herbx_protocol.status import DeviceStatus
from herbx_store.schema.base import now
from tests.support.browser import open_page
from tests.support.bundles import colour_library
from tests.support.cloud import admit
from tests.support.console import account, client, served, sign_in, text_of
from tests.support.releases import approved


@pytest.fixture
def cloud(cloud):
    approved(cloud.registry, colour_library())
    return cloud


@pytest.mark.browser
def test_an_operator_gives_one_site_two_herbs_of_a_first_version_and_undoes_it(cloud):
    for site in ("<b>Busan", "인천"):
        admit(cloud.store, site)
    with served(cloud) as url, open_page(refusals=(400,)) as page:
        sign_in(page, f"{url}/models", account(cloud, "operator"))
        page.get_by_role("link", name="Sites").click()
        page.get_by_role("button", name="Choose sites").click()
        dialog, shares = page.locator("dialog[open]"), page.locator("#shares")
        expect(dialog).to_contain_text("either some sites or every site")
        expect(dialog.locator("button.primary")).to_be_disabled()
        dialog.locator("select").select_option("herbs")
        for label in ("<b>Busan", "red", "green", "No other site gets it, now or later"):
            dialog.get_by_label(label, exact=True).check()
        expect(dialog).to_contain_text("at 인천: nothing of this model")
        dialog.locator("button.primary").click()
        expect(shares).to_contain_text("only green, red")
        chosen = Reach(sites={"<b>Busan": ("green", "red"), "인천": ()}, elsewhere=())
        assert cloud.registry.published().track("herbs").reach == chosen

        page.get_by_role("button", name="Undo").click()
        expect(dialog).to_contain_text("at <b>Busan, 인천: the whole model")
        dialog.locator("button.primary").click()
        expect(shares).not_to_contain_text("nothing")
        page.goto(f"{url}/models/ledger")
        expect(page.locator("main")).to_contain_text("Take back a choice of sites")


def test_fleet_shows_a_station_that_is_left_out_and_the_age_of_its_news(cloud):
    device, signed_at = admit(cloud.store, "Busan"), now() - timedelta(days=5, hours=1)
    releases = ReleaseStatus(follows_sites=True, news_signed_at=signed_at)
    status = DeviceStatus(agent_version="0", releases=releases)
    record_statuses(cloud.store, {device: status.model_dump_json().encode()})
    http = client(build_console(cloud), "viewer")
    assert "No model" in text_of(http.get("/fleet"))
    rollouts.make(cloud, sites.choosing(cloud, "herbs", ["Busan"], ()), "operator")
    for address in ("/fleet", f"/fleet/{device}"):
        text = text_of(http.get(address))
        assert "None is chosen" in text
        assert "5 days old" in text
        assert "no model" not in text.lower()
    assert http.get("/models").is_success
