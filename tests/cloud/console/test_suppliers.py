import html
import re
import uuid

import pytest
from playwright.sync_api import expect

from herbx_cloud.console.app import build_console
from herbx_cloud.ingest.storing import Delivery, ingest
from herbx_cloud.labelling.pool.pools import Pool
from herbx_cloud.lots import suppliers
from tests.support import records
from tests.support.browser import open_page
from tests.support.cloud import admit
from tests.support.console import account, client, served, sign_in


def send(cloud, names):
    device = admit(cloud.store)
    lots = (
        records.lot(id=uuid.uuid4().hex, reference=f"L-{number}", supplier=name)
        for number, name in enumerate(names)
    )
    ingest(cloud.store, [Delivery(device, records.lot_packet(lot)) for lot in lots])


def charted(http, path="/lots"):
    """Each supplier's count in the chart, having checked that a click finds as many."""
    row = r'href="(/lots\?[^"]*supplier_is=[^"]*)">([^<]*)</a>.*?data-title="Lots">(\d+)'
    found = re.findall(row, http.get(path).text, re.DOTALL)
    for link, _, count in found:
        assert http.get(f"/api{html.unescape(link)}").json()["total"] == int(count)
    return {name: int(count) for _, name, count in found}


def test_a_supplier_is_one_however_it_was_typed_and_two_can_be_merged(cloud):
    send(cloud, ["Hanil", "Hanil", "HANIL.", "Han  il", "Hanil Trading", "한일 약업", "한일약업"])
    app = build_console(cloud)
    http, apart = client(app, "operator"), {"Hanil": 4, "Hanil Trading": 1, "한일 약업": 2}
    assert charted(http) == apart
    assert charted(http, "/lots?supplier=hanil") == {"Hanil": 4, "Hanil Trading": 1}

    def merge(name, target, who=http):
        return who.post("/api/suppliers/merges", json={"name": name, "target": target})

    assert merge("hanil", "한일약업", client(app, "expert")).status_code == 403
    assert merge("hanil", "Nobody").json()["code"] == "supplier-unknown"
    pairs = [("hanil", "한일약업"), ("한일약업", "Hanil"), ("Hanil", "Hanil Trading")]
    assert [merge(*pair).json()["merge"] for pair in pairs] == [1, None, 2]
    assert charted(http) == charted(http, "/lots?supplier=한일") == {"Hanil Trading": 7}
    http.post("/api/suppliers/merges/1/undo")
    assert charted(http) == {"Hanil": 4, "Hanil Trading": 3}
    http.post("/api/suppliers/merges/2/undo")
    assert charted(http) == apart


@pytest.mark.browser
def test_a_merge_that_was_undone_can_be_redone(cloud):
    send(cloud, ["Hanil", "Hanil Trading"])
    suppliers.merge(cloud.store, "Hanil", "Hanil Trading", "operator")
    with served(cloud) as url, open_page() as page:
        sign_in(page, f"{url}/lots", account(cloud, "operator"))
        page.click("#merges summary")
        for button, left in (("Undo", 2), ("Redo", 1)):
            page.locator("#merges").get_by_role("button", name=button).dblclick()
            expect(page.locator("#suppliers tbody tr")).to_have_count(left)


def test_the_chart_and_whole_lots_page_to_their_end(cloud):
    send(cloud, [f"Farm {number % 7}-1" for number in range(51)] + ["Farm 11"])
    Pool.declare(cloud.store, ["real"], "real", records.MODEL.name)
    http = client(build_console(cloud), "viewer")
    assert 'href="?suppliers=2"' in http.get("/lots").text
    assert len(charted(http) | charted(http, "/lots?suppliers=2")) == 8
    pages = [http.get(f"/review/lots?page={number}").text for number in (1, 2)]
    assert ['rel="next"' in page for page in pages] == [True, False]
    assert len(set(re.findall(r">(L-\d+)<", "".join(pages)))) == 52
