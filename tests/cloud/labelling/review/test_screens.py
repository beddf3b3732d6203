import pytest
from playwright.sync_api import expect

from herbx_cloud.console.app import build_console
from herbx_cloud.fleet.devices import list_devices
from herbx_cloud.labelling.pool.class_changes import change_class
from herbx_cloud.labelling.pool.labels import history
from herbx_cloud.labelling.pool.listing import list_specimens
from herbx_cloud.labelling.pool.pools import Pool
from herbx_cloud.labelling.review.accuracy import field_accuracy
from tests.cloud.labelling.standing import states
from tests.support.browser import open_page
from tests.support.cloud import PASSPHRASE, admit
from tests.support.console import account, client, served, sign_in
from tests.support.pools import station_lot
from tests.support.review import MODEL, said, said_of, send_tray

PAGES = ("", "/lots", "/disagreements", "/accuracy", "/import", "/classes")


@pytest.mark.browser
def test_an_expert_labels_fifty_seeds_by_keyboard(cloud, pool):
    send_tray(cloud.store, admit(cloud.store), 1, [said(0.6, "uncertain")] * 300)
    meanings = {"1": "real", "2": "fake", "c": "cannot-tell", "x": "not-a-seed"}
    keys = "1221121c12" * 4 + "11x2212121"
    with served(cloud) as url, open_page() as page:
        sign_in(page, f"{url}/review", account(cloud, "expert"))
        page.wait_for_selector(".tile[aria-selected=true]")
        ids = page.eval_on_selector_all(".tile", "all => all.map(tile => tile.dataset.id)")
        page.keyboard.type("2uru" + keys + "2")  # A slip, undone at last, and a key too many.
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


@pytest.mark.browser
def test_a_label_that_was_not_saved_cannot_be_missed_and_is_not_lost(cloud, pool):
    send_tray(cloud.store, admit(cloud.store), 1, [said(0.6, "uncertain")] * 50)

    def saved():
        return sorted(row.label for row in list_specimens(pool) if row.label)

    with served(cloud) as url, open_page(360, 650, refusals=[400, 502]) as page:
        sign_in(page, f"{url}/review", account(cloud, "expert"))
        page.wait_for_selector(".tile[aria-selected=true]")
        page.route("**/api/**", lambda route: route.fulfill(status=502, body="<p>"))
        page.locator(".tile").nth(30).click()
        page.keyboard.type("121un")
        expect(page.locator("#unsent")).to_be_in_viewport()
        expect(page.locator(".tile .bad:visible", has_text="Not saved")).to_have_count(3)
        assert saved() == []

        later = page.context.new_page()
        later.goto(f"{url}/review")
        page.close()
        later.wait_for_function("() => localStorage.length === 0")
        assert saved() == ["fake", "real"]

        change_class(pool, "drop", "fake", None, "operator")
        with later.expect_navigation():
            later.keyboard.type("2n")
        expect(later.locator("#failures")).to_contain_text("dropped")
        later.goto(f"{url}/review/import")
        expect(later.locator("#failures")).to_contain_text("dropped")
        later.click(".failure button")
        sheet = {"name": "a.csv", "mimeType": "text/csv", "buffer": b"specimen,label\n1,a\n2,b"}
        later.set_input_files("#sheet input", sheet)
        later.click("#sheet button")
        expect(later.locator(".failure li")).to_have_count(2)


@pytest.mark.browser
def test_sixty_classes_are_labelled_by_likelihood_or_search_and_changed(cloud):
    herbs = [*(f"herb{number}" for number in range(59)), "산조인 '<b>"]
    pool = Pool.declare(cloud.store, herbs, None, "real")
    piece = said_of("herb7", "uncertain", herb30=0.5, herb2=0.3, herb7=0.2)
    model = MODEL.model_copy(update={"claim": "herb7"})
    send_tray(cloud.store, admit(cloud.store), 1, [piece] * 100, model=model)
    with served(cloud) as url, open_page(refusals=[400]) as page:
        sign_in(page, f"{url}/review", account(cloud, "admin"))
        offered, ids = page.locator("#classes .badge"), []
        hinted = page.locator(".tile", has_text="Claim: herb7")
        for number, keys in enumerate(["1", "2", "/산조\n", "/nothing\n", "/HERB5\n"]):
            hinted.nth(number).click()
            expect(offered).to_have_text(["herb7", "herb30", "herb2"])
            page.keyboard.type(keys)
            ids.append(hinted.nth(number).get_attribute("data-id"))
        page.locator(".tile", has_text="Audit sample").first.click()
        expect(offered).to_have_count(0)
        page.keyboard.type("1")
        expect(page.locator("#saved")).to_have_text("4")
        page.set_viewport_size({"width": 360, "height": 650})
        hinted.nth(3).click()
        page.select_option("#every", "herb58")
        expect(page.locator("#saved")).to_have_text("5")
        too_wide = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).length"
        assert page.eval_on_selector_all("html, aside, aside .clip", too_wide) == 0

        page.goto(f"{url}/review/classes")
        page.click("[data-open=rename]")
        page.select_option("#rename select", "herb7")
        page.fill("#rename [name=target]", "herb8")
        page.keyboard.press("Enter")
        expect(page.locator("#rename [role=alert]")).to_contain_text("is taken")
        page.fill("#rename [name=target]", "seventh")
        page.keyboard.press("Enter")
        expect(page.locator("li", has_text="seventh")).to_contain_text("Also: herb7")
        page.click("text=Undo")
        expect(page.locator("main")).to_contain_text("Undone by admin")
        page.dblclick("text=Redo")
        expect(page.locator("li", has_text="seventh")).to_contain_text("Also: herb7")
        expect(page.locator(".history button")).to_have_text(["Undo"])
        page.click(".history button")
        expect(page.locator(".history button")).to_have_text(["Redo"])
    stands = {row.id: row.label for row in list_specimens(pool) if row.label}
    assert [stands.get(id_) for id_ in ids] == ["herb7", "herb30", herbs[-1], "herb58", "herb5"]


@pytest.mark.browser
def test_one_persons_two_shares_are_a_mixture_and_another_labs_opposite_is_a_dispute(cloud, pool):
    lot, _, _ = station_lot(cloud.store, "L-1", reasons=[None])
    with served(cloud) as url, open_page() as page:
        sign_in(page, f"{url}/review/lots/{lot}", account(cloud, "expert"))
        standing = page.locator("[id^=batch-]:not([data-gone]) b")

        def record(label, percent, lab="", *, then):
            page.select_option("#result select", label)
            page.fill("[name=percent]", percent)
            page.fill("[name=lab]", lab)
            with page.expect_navigation():
                page.dblclick("#result .primary")
            assert sorted(standing.all_inner_texts()) == then

        record("real", "93%", then=["93% real"])
        record("fake", "7%", then=["7% fake", "93% real"])
        expect(page.locator("#labs-disagree")).to_be_hidden()
        record("fake", "95", "B", then=["7% fake", "93% real", "95% fake (B)"])
        expect(page.locator("#labs-disagree")).to_be_visible()
        with page.expect_navigation():
            page.locator("[id^=batch-]", has_text="(B)").get_by_text("Undo").dblclick()
        assert sorted(standing.all_inner_texts()) == ["7% fake", "93% real"]
        expect(page.locator("#labs-disagree")).to_be_hidden()


def test_only_an_operator_changes_classes(cloud, pool):
    app = build_console(cloud)
    asked = {"url": "/api/review/classes/drop", "json": {"name": "fake"}}
    assert client(app, "expert").post(**asked).status_code == 403
    operator = client(app, "operator")
    assert [operator.post(**asked).json() for _ in range(2)] == [{"change": 1}, {"change": None}]


def test_lab_results_sheets_and_disagreements(cloud, pool):
    lot, ids, _ = station_lot(cloud.store, "<b>L-1")
    app = build_console(cloud)
    one, two = client(app, "expert", "one"), client(app, "expert", "two")

    def upload(text):
        return two.post("/api/review/sheets", files={"sheet": ("a.csv", text.encode())})

    one.post(f"/api/review/lots/{lot}", json={"label": "fake", "percent": "80%"})
    assert states(pool) == ["unlabelled"] * 4
    pure = one.post(f"/api/review/lots/{lot}", json={"label": "fake", "percent": "100%"}).json()
    sheet = f"\ufeffBench 2\n\nSpecimen;LABEL\n{ids[0]};Real\n"
    assert "row 5" in upload(f"{sheet}{ids[1]};rael\n").json()["detail"]
    assert two.post("/api/review/undo", params={"batch": pure["batch"]}).status_code == 400
    assert states(pool) == ["fake"] * 4
    assert upload(sheet).json()["labels"] == 1
    assert states(pool) == ["disputed", "fake", "fake", "fake"]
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
