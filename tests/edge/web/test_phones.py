"""Phones and the API off loopback, through real sockets and TLS."""

import hashlib
import io
import re
import socket
import ssl
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import cv2
import httpx2
import numpy as np
import psutil
import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

from herbx_base.errors import RefusedError
from herbx_edge.network.phones import Phones
from tests.edge.calls import CREDENTIAL, LOT
from tests.support.agents import jpeg
from tests.support.browser import open_page
from tests.support.bundles import tray
from tests.support.phones import OUTSIDE, join_network, listening
from tests.support.screen import assert_whole, choose_photo, sign, tap
from tests.support.services import wait_for

AS_PAGE = {"accept": "text/html"}


@pytest.fixture(autouse=True)
def network(monkeypatch, tmp_path, home, pins):
    join_network(monkeypatch)
    monkeypatch.setattr("herbx_edge.capture.camera.STABLE_PATHS", tmp_path / "no cameras")


def ports_outside():
    sockets = psutil.Process().net_connections()
    return [s.laddr.port for s in sockets if s.status == "LISTEN" and s.laddr.ip != "127.0.0.1"]


def visitor(home, url):
    pinned = ssl.create_default_context(cafile=home / "tls/certificate.pem")
    return httpx2.Client(base_url=url, verify=pinned, trust_env=False, timeout=60)


@contextmanager
def paired(home, station, name="Kim"):
    url, code = station.request("POST", "/phones/code").json()["link"].split("/pair#")
    with visitor(home, url) as phone:
        phone.post("/pair", json={"code": code, "name": name}).raise_for_status()
        yield phone


def saved(frame_rgb, kind="JPEG", make=None):
    exif, file = Image.Exif(), io.BytesIO()
    exif.update({ExifTags.Base.Make: make} if make else {})
    Image.fromarray(frame_rgb).save(file, kind, exif=exif, quality=95)
    return file.getvalue()


def test_nothing_listens_for_phones_until_a_person_asks_and_logins_outlast_a_restart(home):
    with ExitStack() as phones:
        with listening(home) as station:
            station.request("GET", "/screen/phones")
            assert ports_outside() == []
            phone = phones.enter_context(paired(home, station))
            assert ports_outside() == [phone.base_url.port]
        with (
            socket.create_server((OUTSIDE, phone.base_url.port)) as squatter,
            listening(home) as station,
        ):
            assert b"cannot reach" in station.request("GET", "/screen/phones").content
            squatter.close()
            wait_for(lambda: phone.get("/lots").is_success, ignoring=httpx2.ConnectError)
            station.request("DELETE", "/phones/port")
            with pytest.raises(httpx2.TransportError):
                phone.get("/lots")
        with listening(home) as station:
            assert ports_outside() == []
            with pytest.raises(RefusedError, match="does not have the address"):
                station.request("PUT", "/phones/port", {"address": "127.0.0.3"})
            station.request("PUT", "/phones/port")
            assert phone.get("/lots").is_success


def test_a_phone_does_an_inspectors_work_and_no_more(home):
    with listening(home, credential=CREDENTIAL) as station, paired(home, station) as phone:
        assert phone.post("/lots", json=LOT).status_code == 200
        assert phone.post("/lots", json=LOT | {"pin": "0000"}).status_code == 403
        assert phone.get("/lots", headers={"origin": f"https://{OUTSIDE}:1"}).status_code == 403

        paths = station.request("GET", "/openapi.json").json()["paths"]
        routes = [(method, path) for path in paths for method in paths[path]]
        routes += [("get", path) for path in ("/", "/screen/phones", "/openapi.json")]
        closed = {
            path
            for method, path in routes
            if "phone-not-allowed" in phone.request(method, path).text
        }
        assert closed >= {
            *(path for path in paths if path.startswith(("/phones", "/calibration"))),
            *("/screen/phones", "/status", "/metrics"),
        }

        with visitor(home, phone.base_url) as stranger:
            stranger.headers["authorization"] = f"Bearer {CREDENTIAL}"
            assert {stranger.request(*each).status_code for each in routes} == {401}
            assert stranger.get("/", headers=AS_PAGE).headers["location"] == "/pair"
            from_an_app = AS_PAGE | {"sec-fetch-site": "cross-site"}
            assert stranger.get("/pair", headers=from_an_app).status_code == 200
            for route in [("get", "/pair"), ("post", "/pair"), ("get", "/shared/missing.css")]:
                assert "인천" not in stranger.request(*route, headers=AS_PAGE).text

        [listed] = station.request("GET", "/phones").json()
        station.request("DELETE", f"/phones/{listed['id']}")
        assert phone.get("/lots").json()["code"] == "phone-not-paired"


def test_each_phones_camera_is_a_source_of_its_own(home):
    frame = tray(5, 2)
    with listening(home) as station, paired(home, station) as one, paired(home, station) as other:
        second, first = (each.label for each in Phones(home / "phones.json").listed)

        def judged(phone, content, taken):
            return phone.post("/trays", params={"taken": taken}, content=content).json()["tray"]

        assert judged(one, saved(frame), True)["source"] == f"phone: {first}"
        assert judged(other, saved(frame), True)["source"] == f"phone: {second}"
        assert judged(one, saved(frame, make="Acme"), True)["source"] == f"phone: {first}, Acme"
        assert judged(one, saved(frame), False)["source"] == f"photo: {first}"
        assert judged(one, saved(frame, make="Acme"), False)["source"] == "photo: Acme"
        posing = station.request("POST", "/trays", {"taken": True}, content=saved(frame))
        assert posing.json()["tray"]["source"] == "photo"

        station.request("POST", "/calibration/empty", content=jpeg(tray(0, 0)))
        station.request("POST", "/calibration/disc", {"mm": 24}, content=jpeg(disc_on(tray(0, 0))))
        scales = [judged(one, saved(frame), taken)["mm_per_px"] for taken in (False, True)]
        assert scales == [pytest.approx(0.2, rel=0.05), None]


def disc_on(frame_rgb):
    height, width, _ = frame_rgb.shape
    return cv2.circle(frame_rgb, (width // 2, height // 2), 60, (40, 40, 40), -1)


def test_off_loopback_the_apis_credential_travels_only_over_tls(home):
    with listening(home, host=OUTSIDE, credential=CREDENTIAL) as station:
        bearer = {"authorization": f"Bearer {CREDENTIAL}"}
        assert station.url.startswith(f"https://{OUTSIDE}:")
        with visitor(home, station.url) as program:
            assert [program.get("/status", headers=h).status_code for h in (bearer, {})] == [
                200,
                401,
            ]
            with pytest.raises(httpx2.TransportError):
                program.get(station.url.replace("https", "http") + "/status", headers=bearer)
        station.fingerprint = "0" * 64
        with pytest.raises(RefusedError, match="nothing was sent"):
            station.request("GET", "/status")


def test_idle_connections_give_way_to_a_phone(home, monkeypatch):
    monkeypatch.setattr("herbx_edge.web.listening._MOST_FROM_OUTSIDE", 2)
    with listening(home) as station, ExitStack() as stack:
        place = OUTSIDE, urlsplit(station.request("POST", "/phones/code").json()["link"]).port
        idle = [stack.enter_context(socket.create_connection(place, 30)) for _ in range(2)]
        assert stack.enter_context(paired(home, station)).get("/lots").is_success
        assert idle[0].recv(1) == b""


def scan(screen):
    shot = screen.get_by_alt_text("The code to scan").screenshot()
    pixels = cv2.imdecode(np.frombuffer(shot, np.uint8), cv2.IMREAD_GRAYSCALE)
    return cv2.QRCodeDetectorAruco().detectAndDecode(pixels)[0]


@pytest.mark.browser
def test_a_phone_scans_the_code_takes_a_lots_photo_and_is_revoked(home):
    mobile = {"is_mobile": True, "has_touch": True, "ignore_https_errors": True}
    with listening(home) as station, open_page(360, 740, refusals=(401, 422), **mobile) as phone:
        browser = phone.context.browser
        screen = browser.new_page(viewport={"width": 800, "height": 480}, has_touch=True)
        screen.goto(station.url)
        tap(screen, "Phones", "link")
        tap(screen, "Pair a phone")
        link = scan(screen)
        assert_whole(screen)
        shown = ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate((OUTSIDE, urlsplit(link).port)))
        fingerprint = bytes.fromhex(screen.locator("#fingerprint").inner_text())
        assert fingerprint == hashlib.sha256(shown).digest()

        preview = browser.new_page(**mobile)
        preview.goto(link)
        expect(preview.get_by_label("A name for this phone")).to_be_visible()
        phone.goto(link)
        phone.get_by_label("A name for this phone").fill("<b>Kim's")
        tap(phone, "Pair this phone")
        expect(phone.locator("#new")).to_be_visible()
        expect(phone.get_by_role("link", name="Phones")).to_have_count(0)
        expect(screen.locator("#phones")).to_contain_text("<b>Kim's")
        assert_whole(screen)

        preview.reload()
        expect(preview.get_by_role("alert")).to_contain_text("no longer works")
        phone.goto(link)
        tap(phone, "Open the screen", "link")

        phone.locator("#new").tap()
        for name, text in {"reference": "L-1", "supplier": "S", "sacks": "1", "limit": "5"}.items():
            phone.locator(f"[name={name}]").fill(text)
        tap(phone, "Open the lot")
        sign(phone)
        phone.wait_for_url(re.compile("capture"))
        choose_photo(phone, jpeg(tray(5, 2)), "Take a photo")
        phone.wait_for_url(re.compile("/screen/lots/"))
        [lot] = station.request("GET", "/lots").json()
        assert re.fullmatch(r"phone: <b>Kim's \(\w{8}\)", lot["trays"][0]["source"])

        phone.goto(link.partition("/pair")[0] + "/screen/teach?herb=Jujube&lot=R-1")
        with phone.expect_response(lambda answer: answer.request.method == "POST") as taught:
            choose_photo(phone, jpeg(tray(6, 0)), "Take a photo")
        assert taught.value.json()["source"] == lot["trays"][0]["source"]

        tap(screen, "Revoke")
        expect(phone.locator("#uninvited")).to_be_visible()
        tap(screen, "Pair again")
        phone.goto(scan(screen))
        expect(phone.get_by_label("A name for this phone")).to_have_value("<b>Kim's")
        tap(phone, "Pair this phone")
        expect(phone.locator("#latest")).to_contain_text("L-1")
