"""A real agent's resident memory and idle CPU, before and after many trays.

    python -m benchmarks.agent_memory FILE.herbx [--trays 2000] [--herbs 60]

The bundle is released through an embedded cloud, which receives every tray. Trays hold 20 rendered
seeds and go into lots of ten; each hundredth is a 12-megapixel photo of 50 seeds. Exits with status
1 if the agent ever idles above 250 MB, or grows by more than 10 MB after its first 200 trays.
Growth leaves out pages of files, since the kernel may drop those and so hide a leak.
`--herbs` first repeats a library's classes until it has that many, each with its own references,
and allows 300 MB.
"""

import argparse
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from herbx_cloud.release import rollouts
from herbx_edge.inspection.inspectors import Inspectors
from herbx_registry.rollout.health import Limits
from herbx_vision.model.bundle import Bundle, SelfTest
from herbx_vision.model.library import Library
from herbx_vision.model.runner import Runner
from herbx_vision.synthetic.seeds import render_seed_tray
from tests.support.agents import agent_process, drain, jpeg, versions
from tests.support.cloud import enrol, new_cloud, serving
from tests.support.releases import approved
from tests.support.services import wait_for

IDLE_LIMIT_MB, WIDENED_LIMIT_MB, GROWTH_LIMIT_MB = 250, 300, 10
LOT_TRAYS, REPORT_EVERY = 10, 200


def memory_mb(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


def cpu_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def new_photo(rng: np.random.Generator, number: int) -> bytes:
    if number % 100 == 9:
        return jpeg(cv2.resize(render_seed_tray(rng, "scaly", 50, 0), (4032, 3024)))
    return jpeg(render_seed_tray(rng, "ridged", 20, number % LOT_TRAYS))


def widened(bundle: Bundle, herbs: int) -> Bundle:
    library, manifest = bundle.library, bundle.manifest
    assert library, "--herbs needs a library"
    like = [at % len(manifest.classes) for at in range(herbs)]
    camera = library.usual_camera
    if camera and camera.head is not None:
        camera = replace(camera, head=camera.head[like])
    library = Library(
        library.head[like],
        [library.references[of] for of in like],
        {at: library.usual_light[of] for at, of in enumerate(like) if of in library.usual_light},
        camera,
    )
    classes = (*manifest.classes, *(f"herb-{at}" for at in range(len(manifest.classes), herbs)))
    claims = dict.fromkeys(classes, manifest.claim(manifest.claimable[0]))
    manifest = manifest.model_copy(update={"classes": classes, "claims": claims, "authentic": None})
    inputs = bundle.self_test.inputs
    reference = SelfTest(inputs, Runner.on_cpu(bundle.graph, library).run(inputs))
    return Bundle.seal(manifest, bundle.parts, reference, library)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--trays", type=int, default=2000)
    parser.add_argument("--herbs", type=int)
    arguments = parser.parse_args()
    bundle, rng = Bundle.open(arguments.bundle), np.random.default_rng(0)
    if arguments.herbs:
        bundle = widened(bundle, arguments.herbs)
    signed = {"inspector": "I", "pin": "2468"}
    details = signed | {"supplier": "S", "claim": bundle.manifest.claimable[0], "sacks": 1}
    idle_mb: list[float] = []
    own_mb: list[float] = []

    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        cloud = new_cloud(home)
        Inspectors(home / "agent" / "pins.json").set(*signed.values())
        rollouts.start(cloud, approved(cloud.registry, bundle), [], Limits(), "benchmark")
        with serving(cloud):
            enrol(cloud, home / "agent" / "identity")
            with agent_process(home) as (process, client):

                def rest(trays: int) -> None:
                    drain(client)
                    time.sleep(3)
                    idle_mb.append(memory_mb(process.pid, "VmRSS"))
                    own_mb.append(memory_mb(process.pid, "RssAnon"))
                    sizes = f"{idle_mb[-1]:6.1f} MB idle, {own_mb[-1]:6.1f} without files"
                    print(f"{trays:>6} trays  {sizes}", flush=True)

                wait_for(lambda: versions(client), 900)
                rest(0)
                for number in range(arguments.trays):
                    if number % LOT_TRAYS == 0:
                        opened = details | {"reference": str(number), "limit": 0.02}
                        lot = f"/lots/{client.request('POST', '/lots', json=opened).json()['id']}"
                    client.request("POST", f"{lot}/trays", content=new_photo(rng, number))
                    if (number + 1) % LOT_TRAYS == 0:
                        client.request("POST", f"{lot}/close", json=signed)
                    if (number + 1) % REPORT_EVERY == 0 or number + 1 == arguments.trays:
                        client.request("GET", f"{lot}/report")
                        rest(number + 1)
                before_s = cpu_s(process.pid)
                time.sleep(20)
                idle_share = (cpu_s(process.pid) - before_s) / 20
                peak_mb = memory_mb(process.pid, "VmHWM")

    growth_mb = own_mb[-1] - own_mb[1]
    print(f"Most when idle {max(idle_mb):.0f} MB, growth {growth_mb:+.1f} MB,", end=" ")
    print(f"peak {peak_mb:.0f} MB, idle CPU {idle_share:.2%} of a core")
    limit_mb = WIDENED_LIMIT_MB if arguments.herbs else IDLE_LIMIT_MB
    return int(max(idle_mb) > limit_mb or growth_mb > GROWTH_LIMIT_MB)


if __name__ == "__main__":
    sys.exit(main())
