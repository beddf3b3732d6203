import pytest
from playwright.sync_api import expect

from herbx_cloud.console.app import build_console
from herbx_cloud.fleet.devices import list_devices
from herbx_cloud.labelling.pool.labels import history
from herbx_cloud.labelling.pool.listing import list_specimens
from herbx_cloud.labelling.review.accuracy import field_accuracy
from tests.support.browser import open_page
from tests.support.cloud import PASSPHRASE, admit
from tests.support.console import account, client, served, sign_in
from tests.support.pools import station_lot
from tests.support.review import said, send_tray

PAGES = ("", "/lots", "/disagreements", "/accuracy", "/import")


@pytest.mark.browser
def test_an_expert_labels_fifty_seeds_by_keyboard(cloud, pool):
    send_tray(cloud.store, admit(cloud.store), 1, [said(0.6, "uncertain")] * 300)
    meanings = {"1": "real", "2": "fake", "c": "cannot-tell", "x": "not-a-seed"}
    keys = "1221121c12" * 4 + "11x2212121"
    with served(cloud) as url, open_page() as page:
        sign_in(page, f"{url}/review", account(cloud, "expert"))
        page.wait_for_selector(".tile[aria-selected=true]")
        ids = page.eval_on_selector_all(".tile", "all => all.map(tile => tile.dataset.id)")
        page.keyboard.type("2u" + keys + "2")  # A slip that is undone, and a key too many.
        expect(page.locator("#saved")).to_have_text("50")
        page.locator(".tile").first.click()
        page.keyboard.press("h")
        expect(page.locator("#past td:last-child")).to_have_text(["withdrawn by expert", ""])
        page.keyboard.press("Escape")
        expect(page.locator("#past")).to_be_hidden()
        page.keyboard.press("n")
        expect(page.locator("#saved")).to_have_text("0")
        assert page.locator(".tile").first.get_attribute("data-id") not in ids
        lot, in_lot, _ = station_lot(cloud.store, "L-1", reasons=[None])
        page.goto(f"{url}/review/lots/{lot}")
        page.keyboard.type("12h")  # Nor does a key too many count where no page follows.
        expect(page.locator("#past tr")).to_have_count(1)
    stands = {row.id: row.label or row.state for row in list_specimens(pool) if row.opinions}
    assert stands == {id_: meanings[key] for id_, key in zip(ids + in_lot, keys + "1", strict=True)}
    assert {entry.author for entry in history(pool, ids[0])} == {"expert"}
    assert field_accuracy(pool).labelled == 10


def test_lab_results_sheets_and_disagreements(cloud, pool):
    lot, ids, _ = station_lot(cloud.store, "<b>L-1")
    app = build_console(cloud)
    one, two = client(app, "expert", "one"), client(app, "expert", "two")

    def states():
        return [row.label or row.state for row in list_specimens(pool)]

    def upload(text):
        return two.post("/api/review/sheets", files={"sheet": ("a.csv", text.encode())})

    one.post(f"/api/review/lots/{lot}", json={"label": "fake", "percent": "80%"})
    assert states() == ["unlabelled"] * 4
    pure = one.post(f"/api/review/lots/{lot}", json={"label": "fake", "percent": "100%"}).json()
    sheet = f"\ufeffBench 2\n\nSpecimen;LABEL\n{ids[0]};Real\n"
    assert "row 5" in upload(f"{sheet}{ids[1]};rael\n").json()["detail"]
    assert two.post("/api/review/undo", params={"batch": pure["batch"]}).status_code == 400
    assert states() == ["fake"] * 4
    assert upload(sheet).json()["labels"] == 1
    assert states() == ["disputed", "fake", "fake", "fake"]
    assert "<b>real</b> · two" in one.get("/review/disagreements").text
    for path in ("/review/lots?q=l-1", f"/review/lots/{lot}"):
        assert "&lt;b&gt;L-1" in one.get(path).text


def test_an_operator_enrols_and_revokes(cloud):
    operator, device = client(build_console(cloud), "operator"), admit(cloud.store, "<i>부산")
    cloud.registry.make_keys(PASSPHRASE)
    assert operator.post("/api/enrolments", json={"site": "대구"}).json()["token"]
    assert "&lt;i&gt;부산" in operator.get("/fleet?q=부산").text
    operator.post(f"/api/devices/{device}/revoke", json={"reason": "stolen"})
    assert list_devices(cloud.store) == []
    assert "stolen (operator)" in operator.get(f"/fleet/{device}").text
    assert operator.get(f"/fleet/{'0' * 32}").status_code == 404


def test_every_page_answers_in_an_empty_cloud(cloud):
    viewer = client(build_console(cloud), "viewer")
    for path in ("/fleet", *(f"/review{each}" for each in PAGES)):
        assert 'class="empty"' in viewer.get(path).text
