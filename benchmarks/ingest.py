"""Specimens a second from publish to receipt, through Mosquitto with TLS, against a baseline.

Run from the checkout: python -m benchmarks.ingest

Four real outboxes drain into `herbx cloud up`, and the clock covers connecting too. The baseline
uses the same broker and database, with one message, file, commit and receipt for each specimen.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from herbx_cloud.broker.bus import Bus
from herbx_cloud.cloud import Cloud
from herbx_cloud.fleet.devices import stored_counts
from herbx_cloud.ingest.storing import Delivery, ingest
from herbx_protocol.verdicts import Prediction
from herbx_store.schema.records import specimens
from tests.support import services
from tests.support.cloud import Sender, admit, enrol, new_cloud, serving
from tests.support.records import packets_of, tray

STATIONS = 4
TRAY_SPECIMENS = 50
CROP_BYTES = 6000
BASELINE_IN_FLIGHT = 128


def herbx_rate(cloud: Cloud, count: int) -> float:
    home = cloud.folder.parent
    command = [sys.executable, "-m", "herbx", "cloud", "up"]
    options = {"env": os.environ | {"HERBX_HOME": str(home)}, "stdout": subprocess.PIPE}
    before = stored_counts(cloud.store)["crops"]
    with services.running(command, **options) as process, ExitStack() as stack:
        assert process.stdout.readline(), "the cloud did not start"
        folders = [home / f"station-{number}" for number in range(STATIONS)]
        senders = [Sender(enrol(cloud, folder), folder) for folder in folders]
        for seed in range(count // TRAY_SPECIMENS):
            senders[seed % STATIONS].outbox.put_tray(*tray(seed, TRAY_SPECIMENS, CROP_BYTES, 0))
        os.sync()
        started = time.perf_counter()
        for sender in senders:
            stack.enter_context(sender)
        for sender in senders:
            services.wait_for(lambda outbox=sender.outbox: not outbox.unsent(1), 1200)
        elapsed = time.perf_counter() - started
    stored = stored_counts(cloud.store)["crops"] - before
    assert stored == count // TRAY_SPECIMENS * TRAY_SPECIMENS, f"only {stored} crops were stored"
    return stored / elapsed


def baseline_rate(cloud: Cloud, count: int) -> float:
    record, crops, _ = tray(0, count, CROP_BYTES, 0)
    messages = [
        f"{record.id} {position} {specimen.model_dump_json()}\n".encode() + crop
        for position, (specimen, crop) in enumerate(zip(record.specimens, crops, strict=True))
    ]
    context = multiprocessing.get_context("spawn")
    worker = context.Process(target=baseline_worker, args=[cloud.folder.parent], daemon=True)
    with serving(cloud, "broker"):
        bus = Bus(cloud, "herbx/baseline/receipts")
        bus.subscribed.wait()
        worker.start()
        with bus.batch(120) as greeting:
            assert greeting, "the baseline's worker did not start"
        os.sync()
        sent, receipted, started = 0, 0, time.perf_counter()
        while receipted < count:
            for message in messages[sent : receipted + BASELINE_IN_FLIGHT]:
                bus.publish("herbx/baseline/specimens", message)
                sent += 1
            with bus.batch(60) as receipts:
                assert receipts, "the baseline lost a message"
                receipted += len(receipts)
        elapsed = time.perf_counter() - started
        worker.terminate()
        bus.close()
    return count / elapsed


def baseline_worker(home: Path) -> None:
    cloud = Cloud.open(home)
    bus = Bus(cloud, "herbx/baseline/specimens")
    bus.subscribed.wait()
    bus.publish("herbx/baseline/receipts", "ready")
    while True:
        with bus.batch(1) as messages:
            for _, content in messages:
                line, _, crop = content.partition(b"\n")
                tray_id, position, text = line.decode().split(" ", 2)
                specimen = Prediction.model_validate_json(text)
                cloud.store.objects.put(f"{tray_id}/{position}.jpg", crop)
                row = specimen.model_dump(include={"probabilities", "verdict"})
                row |= {"tray_id": tray_id, "position": int(position), **specimen.box._asdict()}
                with cloud.store.write() as connection:
                    connection.execute(specimens.insert(), row)
                bus.publish("herbx/baseline/receipts", position)


def fill(cloud: Cloud, count: int) -> Cloud:
    """Real rows by way of ingest. Their crops are a few bytes, since no query reads those."""
    device, seeds = admit(cloud.store), range(10**9, 10**9 + count // TRAY_SPECIMENS)
    for first in range(0, len(seeds), 200):
        trays = (tray(seed, TRAY_SPECIMENS, 8, 0) for seed in seeds[first : first + 200])
        ingest(cloud.store, [Delivery(device, p) for each in trays for p in packets_of(*each)])
    return cloud


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--specimens", type=int, default=40_000)
    parser.add_argument("--pool", type=int, default=1_000_000, help="specimens stored beforehand")
    arguments = parser.parse_args()
    count = arguments.specimens
    with tempfile.TemporaryDirectory(prefix="herbx-ingest-") as scratch:

        def cloud(**settings: str) -> Cloud:
            return new_cloud(Path(tempfile.mkdtemp(dir=scratch)), "mosquitto", **settings)

        def report(name: str, rate: float) -> None:
            print(f"{name:<44}{rate:>8,.0f} specimens/s {rate / baseline:>6.1f}×", flush=True)

        baseline = baseline_rate(cloud(), count // 10)
        report("baseline: SQLite and a folder", baseline)
        report("SQLite and a folder", herbx_rate(cloud(), count))
        full = fill(cloud(), arguments.pool)
        report(f"the same, with {arguments.pool:,} specimens stored", herbx_rate(full, count))
        os.environ.update(services.S3_KEYS)
        with services.postgres() as new_database, services.s3() as endpoint:
            fleet = cloud(database=new_database(), objects="s3://herbx", s3_endpoint=endpoint)
            for number in range(50):  # SeaweedFS stalls writes for its first 15 seconds.
                fleet.store.objects.put(f"warm-up/{number}", bytes(2_000_000))
            report("PostgreSQL and S3", herbx_rate(fleet, count))


if __name__ == "__main__":
    main()
