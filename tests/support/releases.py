"""A cloud that serves real signed releases on loopback, and stations that follow them."""

import json
import socket
import threading
import uuid
from contextlib import ExitStack
from types import SimpleNamespace

import httpx2
import uvicorn
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from PIL import Image

from herbx_base.errors import UnavailableError
from herbx_cloud.fleet.devices import record_statuses
from herbx_cloud.labelling.pool.importing import import_folder
from herbx_cloud.release import downloads, rollouts
from herbx_edge.updates.serving import Models
from herbx_edge.updates.slots import Slots
from herbx_edge.updates.updater import Updater
from herbx_protocol.plan import (
    LATEST_ROUTE,
    METADATA_ROUTE,
    TARGETS_ROUTE,
    ModelPlan,
    Plan,
    bundle_target,
)
from herbx_protocol.status import DeviceStatus
from herbx_protocol.trays import ModelRef
from herbx_registry.rollout.health import Limits
from herbx_store.schema.base import now
from herbx_store.schema.releases import model_versions
from tests.support.bundles import tray
from tests.support.cloud import PASSPHRASE, admit, open_cloud
from tests.support.pools import put_photo
from tests.support.services import wait_for


def install(folder, bundle, version=1):
    """Put a model in a station's models folder, as a rollout would have. Stop its agent first."""
    slots, manifest = Slots(folder), bundle.manifest
    state = slots.read()
    ref = ModelRef(
        name=manifest.name, sha256=bundle.sha256, version=version, synthetic=manifest.synthetic
    )
    before = state.plan_for(ref.name)
    plan = ModelPlan(name=ref.name, stable=ref.sha256, earlier=tuple(before.bundles()))
    others = [each for each in state.plan.models if each.name != ref.name]
    slots.path(ref.sha256).write_bytes(bundle.content)
    changes = {
        "plan": Plan(models=(*others, plan)),
        "approved": state.approved | {ref.sha256: ref},
        "active": state.active | {ref.name: ref.sha256},
    }
    slots.write(state.model_copy(update=changes))
    return ref


def add_version(registry, bundle):
    """What `Registry.register` stores, without the seconds that MLflow takes."""
    name = bundle.manifest.name
    registry.store.objects.put(bundle_target(bundle.sha256), bundle.content)
    row = model_versions.insert().values(
        sha256=bundle.sha256,
        name=name,
        number=1 + sum(each == name for each, _ in registry.numbers().values()),
        manifest=bundle.manifest.model_dump(mode="json"),
        metrics={},
        run_id="",
        registered_at=now(),
    )
    with registry.store.write() as connection:
        connection.execute(row)
    return registry.version(name)


def approved(registry, bundle):
    version = add_version(registry, bundle)
    registry.approve(version, [], "operator", PASSPHRASE)
    return registry.version(version.name, version.number)


def fill_pool(cloud, folder, name="red"):
    """Four lots of each class, of nine seeds each, for the gates to test on."""
    for lot in range(4):
        for label, frame in {"red": tray(9, 0, lot), "green": tray(0, 9, 10 + lot)}.items():
            put_photo(folder / label / f"{label}{lot}" / "tray.jpg", Image.fromarray(frame))
    import_folder(cloud.store, folder, "red", name=name, synthetic=True)


def fill_library(cloud, folder, strays=0, each=20):
    """Four lots of each of `colour_library`'s herbs. A red tray also holds `strays` green seeds."""
    for lot in range(4):
        frames = {
            "red": tray(each, strays, lot),
            "green": tray(0, each, 10 + lot),
            "yellow": tray(0, 0, 20 + lot, yellows=each),
        }
        for label, frame in frames.items():
            put_photo(folder / label / f"{label}{lot}" / "tray.jpg", Image.fromarray(frame))
    return import_folder(cloud.store, folder, name="herbs", synthetic=True).pool


def as_if_trained(cloud, snapshot, bundle):
    """What the trainer would give had it made `bundle`. It doubts what it disagrees with."""
    from herbx_trainer.data.seeds import Seeds
    from herbx_vision.model.inference import Model
    from herbx_vision.photo.cutouts import decode_cutout

    model, said = Model.load(bundle, cloud.folder / "cache"), {"train": {}, "test": {}}
    for each in snapshot.examples:
        judge = model.claiming(bundle.manifest.authentic or each.label)
        cutouts = [decode_cutout(snapshot.crop(each))]
        [said[each.split][each]] = judge.classify(cutouts, [each.box]).predictions
    return SimpleNamespace(
        bundle=bundle,
        losses=[1, 0.1],
        parameters=12,
        checkpoint=None,
        held_out=Seeds(snapshot, list(said["test"])),
        predictions=list(said["test"].values()),
        suspects=[
            (each, its.label, its.probabilities[its.label])
            for each, its in said["train"].items()
            if its.label != each.label
        ],
    )


class Fleet(ExitStack):
    """`answers` maps a path to a function of the request that answers in the cloud's place.

    It does so inside the answer that holds all the latest files too.
    """

    def __init__(self, home):
        super().__init__()
        self.home, self.cloud = home, open_cloud(home)
        self.registry = self.cloud.registry
        self.registry.make_keys(PASSPHRASE)
        self.answers, self.requests = {}, []
        self.callback(self.cloud.store.close)
        app = FastAPI()
        app.include_router(downloads.router(self.cloud))
        app.add_exception_handler(UnavailableError, lambda _, e: JSONResponse(e.to_json(), 503))

        @app.middleware("http")
        async def intercept(request, call_next):
            self.requests.append(request)
            answer = self.answers.get(request.url.path)
            if answer or not (self.answers and request.url.path == LATEST_ROUTE):
                return answer(request) if answer else await call_next(request)
            given = await call_next(request)
            latest = json.loads(b"".join([each async for each in given.body_iterator]))
            for name in list(latest["files"]):
                if answer := self.answers.get(
                    (TARGETS_ROUTE if "/" in name else METADATA_ROUTE) + name
                ):
                    del latest["files"][name]
                    if body := getattr(answer(request), "body", None):  # A stream has none.
                        latest["files"][name] = body.decode()
            return JSONResponse(latest)

        listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.http = self.enter_context(httpx2.Client(base_url=self.url, trust_env=False))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        self.callback(thread.join)
        self.callback(setattr, server, "should_exit", True)

    def release(self, bundle, waves=(), **limits):
        version = approved(self.registry, bundle)
        rollouts.start(self.cloud, version, waves, Limits(**limits), "operator")
        return version

    def station(self, site="Busan"):
        station = Station(self, site)
        self.callback(lambda: station.models.close())
        return station


class Station:
    def __init__(self, fleet, site):
        self.id, self._store = admit(fleet.cloud.store, site), fleet.cloud.store
        self.folder, self.open_lots = fleet.home / self.id, set()
        root = fleet.registry.root_bytes()
        self.identity = SimpleNamespace(
            http=fleet.http, tuf_root=root, device_id=self.id, site=site
        )
        self.start()

    def start(self):
        self.models = Models(self.folder, threads=1, in_use=lambda: self.open_lots)
        self.updater = Updater(self.identity, self.models)
        self.report()

    def restart(self):
        self.models.close()
        self.start()

    def report(self):
        status = DeviceStatus(agent_version="0", releases=self.models.status())
        record_statuses(self._store, {self.id: status.model_dump_json().encode()})

    def version(self, name="red"):
        installed = self.models.serving().get(name)
        return installed and installed.ref.version

    def update_to(self, number, name="red"):
        self.updater.check()
        wait_for(lambda: self.version(name) == number)

    def inspect(self, frame_rgb, lot=None):
        installed = self.models.serving()["red"]
        inspection = self.models.inspect(installed, frame_rgb)
        self.models.compare(installed, inspection, uuid.uuid4().hex, lot)
        return inspection
