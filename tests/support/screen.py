"""A station's screen in a browser, on an 800 × 480 touch display."""

import re
import socket
import threading
from contextlib import contextmanager

import uvicorn
from playwright.sync_api import expect

from tests.support.browser import open_page


@contextmanager
def screen_of(api, **options):
    server = uvicorn.Server(uvicorn.Config(api.app, log_config=None, lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with open_page(800, 480, base_url=url, has_touch=True, **options) as page:
                page.goto("/")
                yield page
        finally:
            server.should_exit = True
            thread.join()


def tap(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).tap()


def choose_photo(page, content, button="Choose a photo"):
    with page.expect_file_chooser() as chooser:
        tap(page, button)
    chooser.value.set_files({"name": "t.jpg", "mimeType": "image/jpeg", "buffer": content})


def press_the_key(page, once_at):
    page.wait_for_url(re.compile(once_at))
    page.keyboard.press("Enter")


def assert_whole(page):
    """Nothing needs scrolling, every picture came, and the status is in view."""
    page.wait_for_load_state()
    assert page.evaluate(
        """() => [...document.querySelectorAll("html, main, .panel")].every(
            (each) => each.scrollHeight <= each.clientHeight && each.scrollWidth <= each.clientWidth
        ) && [...document.images].every((each) => each.hidden || each.naturalWidth)"""
    )
    expect(page.locator("footer")).to_be_in_viewport(ratio=0.99)
