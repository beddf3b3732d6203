"""Every page, on a small laptop and on a phone. `--screenshots FOLDER` keeps a picture of each."""

import re
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from herbx_cloud.console import signing_in, start_pages
from herbx_cloud.console.app import ROUTERS
from herbx_cloud.notices.addresses import add as add_address
from tests.support.browser import open_page
from tests.support.busy_cloud import ADMIN, SITES, busy_cloud
from tests.support.console import served, sign_in
from tests.support.services import free_ports

WINDOWS = [(1366, 650), (360, 740)]
PAGES = [
    route
    for router in (*ROUTERS, signing_in.public, start_pages.router)
    for route in router.routes
    if "GET" in route.methods and not re.match(r"/api/|.*\.\w+$", route.path)
]
# What lies beyond the window, or scrolls sideways and is no table, with each dialog open in turn.
SIDEWAYS = """() => {
    const isFault = (each) => {
        const inTable = each.closest("table, dialog")?.matches("table");
        if (inTable || each.matches("svg *, option, .clip *")) return false;
        if (!each.checkVisibility()) return false;
        const { overflowX } = getComputedStyle(each);
        const scrolls = each.matches("html") || /auto|scroll/.test(overflowX);
        if (scrolls && each.scrollWidth > each.clientWidth + 1)
            return !each.matches("input, select") && !each.querySelector(":scope > table");
        return each.getBoundingClientRect().right > innerWidth + 1;
    };
    const within = (root) => [root, ...root.querySelectorAll("*")].filter(isFault);
    const faults = within(document.documentElement);
    for (const dialog of document.querySelectorAll("dialog")) {
        dialog.showModal();
        faults.push(...within(dialog));
        dialog.close();
    }
    return faults.slice(-3).map((each) => each.outerHTML.slice(0, 100));
}"""


def route_of(address):
    return next((each.path for each in PAGES if each.path_regex.match(urlsplit(address).path)), "")


def photograph(page, folder, name):
    page.screenshot(path=folder / f"{name}.png", full_page=True)
    for dialog in page.locator("dialog").all():
        id_ = dialog.evaluate("dialog => (dialog.showModal(), dialog.id)")
        dialog.screenshot(path=folder / "dialogs" / f"{name}-{id_}.png")
        dialog.evaluate("dialog => dialog.close()")


@pytest.mark.browser
def test_no_page_scrolls_sideways_but_inside_a_table(tmp_path, monkeypatch, pytestconfig):
    busy, pictures = busy_cloud(tmp_path, monkeypatch), pytestconfig.getoption("--screenshots")
    named = [f"/models/{each.sha256}" for each in busy.versions[1:]]
    named += [f"/fleet/{busy.devices[0]}", f"/review/lots/{busy.lot}?model={busy.pool.name}"]
    machine = start_pages.ThisMachine(SimpleNamespace(screen_url=lambda: "http://127.0.0.1:1"))
    monkeypatch.setattr(start_pages, "_is_set_up", lambda _: False)
    named += [
        f"/fleet/settings?site={SITES[0]}",
        f"/lots/{busy.failed_lot}",
        f"/teach?library={busy.pool.name}",
        f"/welcome?key={machine.key}",
    ]
    add_address(busy.cloud, f"https://127.0.0.1:{free_ports(1)[0]}/{'long' * 40}", ADMIN)
    faults = []
    with served(busy.cloud, machine=machine) as url, open_page(refusals=[404]) as page:
        sign_in(page, url, ADMIN)
        addresses = [url + each for each in ("/", *named, "/nowhere", "/login")]
        for language in ("en", "ko"):
            page.context.add_cookies([{"name": "herbx_language", "value": language, "url": url}])
            for number, address in enumerate(addresses):  # It grows by one link to each page.
                assert page.goto(address).ok or address.endswith("/nowhere")
                links = page.eval_on_selector_all("a[href^='/']", "all => all.map(a => a.href)")
                for link in links:
                    if route_of(link) not in map(route_of, addresses):
                        addresses.append(link)
                name = "-".join(re.findall("[a-z]+", route_of(address) or urlsplit(address).path))
                for width, height in WINDOWS:
                    page.set_viewport_size({"width": width, "height": height})
                    view = f"{number:02}-{name}-{language}-{width}"
                    faults += [f"{view}: {each}" for each in page.evaluate(SIDEWAYS)]
                    if pictures:
                        photograph(page, pictures, view)
    assert {each.path for each in PAGES} - set(map(route_of, addresses)) == set()
    assert not faults, "\n".join(faults)
