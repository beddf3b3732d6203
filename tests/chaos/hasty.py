"""`herbx`, broken on purpose: ingest sends each batch's receipts first, and stores it after."""

import runpy
from contextlib import contextmanager
from hashlib import sha256

from herbx_cloud.broker.bus import Bus
from herbx_protocol import topics
from herbx_protocol.receipts import Receipt, Receipts
from herbx_store.schema.base import now

honest_batch = Bus.batch


@contextmanager
def hasty_batch(bus, wait_s):
    with honest_batch(bus, wait_s) as messages:
        for topic, content in messages:
            answer = Receipts(at=now(), receipts=(Receipt(sha256=sha256(content).hexdigest()),))
            bus.publish(topics.receipts(topics.device_of(topic)), answer.model_dump_json())
        yield messages


if __name__ == "__main__":
    Bus.batch = hasty_batch
    runpy.run_module("herbx", run_name="__main__")
