"""The faults, and a schedule of them that depends on the seed alone."""

import random
import shutil
import time
from collections import Counter
from typing import NamedTuple

from tests.support.services import wait_for

AT_ONCE = 4
FULL_DISK, RESTORE = "full disk", "cloud restore"
CLOCK_BEHIND, CLOCK_AHEAD = "clock at 1970", "clock years ahead"
YEARS_AHEAD = 15
"""Past the expiry of every station's certificate, and of the TUF root."""


class Fault(NamedTuple):
    kind: str
    target: int
    """Which of several stations, workers or ways, modulo their number."""
    after_s: float
    for_s: float

    def of(self, choices):
        return choices[self.target % len(choices)]

    def hold(self, outage):
        with outage:
            time.sleep(self.for_s)

    def strike(self, stack):
        time.sleep(self.after_s)
        KINDS[self.kind].strike(stack, self)


def _wipe_broker(stack, fault):
    with stack.broker.killed():
        shutil.rmtree(stack.home / "cloud/mosquitto", ignore_errors=True)
        time.sleep(fault.for_s)


def _cut_links(stack, fault):
    https, mqtt = (link.cut(answers_only=fault.of([True, False])) for link in stack.links)
    with https:
        fault.hold(mqtt)


def _clock_ahead(stack, fault):
    fault.of(stack.stations).set_clock(time.time() + YEARS_AHEAD * 366 * 86_400)


class Kind(NamedTuple):
    weight: int
    strike: object


KINDS = {
    "kill -9 agent": Kind(4, lambda s, f: f.hold(f.of(s.stations).agent.killed())),
    "kill -9 broker": Kind(2, lambda s, _: wait_for(s.broker.kill_children)),
    "kill -9 ingest": Kind(4, lambda s, f: f.hold(f.of(s.workers).killed())),
    "kill -9 api": Kind(1, lambda s, f: f.hold(s.api.killed())),
    "kill -9 database": Kind(2, lambda s, f: f.hold(s.database.killed())),
    "wiped broker": Kind(1, _wipe_broker),
    "S3 down": Kind(3, lambda s, f: f.hold(s.s3_link.cut(answers_only=f.of([False, True])))),
    "cut links": Kind(3, _cut_links),
    FULL_DISK: Kind(3, lambda s, f: f.of(s.stations).fill_disk(0.5 + f.for_s)),
    CLOCK_BEHIND: Kind(2, lambda s, f: f.of(s.stations).set_clock(3600)),
    CLOCK_AHEAD: Kind(2, _clock_ahead),
}


class Round(NamedTuple):
    faults: list[Fault]
    restore: bool
    """A backup comes before the faults, and the loss of the whole cloud after them."""


def schedule(seed, count, restores, kinds=tuple(KINDS)):
    """`count` faults besides the restores, with every kind at least once."""
    rng = random.Random(seed)
    drawn = [*kinds, *rng.choices(kinds, [KINDS[k].weight for k in kinds], k=count - len(kinds))]
    rng.shuffle(drawn)
    turns = Counter({CLOCK_AHEAD: 1})  # So the first two clock faults hit different stations.
    faults = []
    for kind in drawn:
        faults.append(Fault(kind, turns[kind], rng.uniform(0.2, 1.5), rng.uniform(0.2, 1.2)))
        turns[kind] += 1
    groups = [faults[start : start + AT_ONCE] for start in range(0, count, AT_ONCE)]
    # A station gives up receipted data to a full disk, and a restore can recover only what is held.
    roomy = [n for n, group in enumerate(groups) if all(f.kind != FULL_DISK for f in group)]
    # Early, since a restore makes stations resend, which would hide an earlier loss.
    restored = roomy[: 4 * restores : 4]
    return [Round(group, number in restored) for number, group in enumerate(groups)]
