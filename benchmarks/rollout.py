"""How long a real agent takes to serve a new version, from the start of `herbx rollout start`.

    python -m benchmarks.rollout FILE.herbx [--runs 5]

Each run releases a copy of the bundle with another hash, so each is downloaded, verified and
self-tested, over TLS and MQTT on loopback. Exits with status 1 if any takes more than 5 s.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from herbx_vision.bundle import Bundle
from tests.support.agents import agent_process, versions
from tests.support.cloud import enrol, new_cloud, serving
from tests.support.releases import PASSPHRASE
from tests.support.services import wait_for

LIMIT_S = 5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    source, times_s = Bundle.open(arguments.bundle), []

    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        cloud = new_cloud(home)
        with serving(cloud):
            enrol(cloud, home / "agent" / "identity")
            with agent_process(home, HERBX_AGENT_BACKEND="onnxruntime-cpu") as (_, client):
                for number in range(1, arguments.runs + 1):
                    manifest = source.manifest.model_copy(update={"caveats": (f"copy {number}",)})
                    copy = Bundle.seal(manifest, source.parts, source.reference)
                    version = cloud.registry.register(
                        copy.content, manifest, copy.graph, {}, {}, {}
                    )
                    cloud.registry.approve(version, [], "benchmark", PASSPHRASE)
                    command = [
                        "-m",
                        "herbx",
                        "rollout",
                        "start",
                        "--all",
                        version.name,
                        str(number),
                    ]
                    started_s = time.perf_counter()
                    with subprocess.Popen(
                        [sys.executable, *command],
                        env=os.environ | {"HERBX_HOME": folder},
                        stdout=subprocess.DEVNULL,
                    ):
                        wait_for(lambda number=number: versions(client) == [number])
                        times_s.append(time.perf_counter() - started_s)

    print(f"{len(source.content) / 1e6:.1f} MB bundle, command to serving:", end=" ")
    print(f"median {statistics.median(times_s):.2f} s, slowest {max(times_s):.2f} s")
    return int(max(times_s) > LIMIT_S)


if __name__ == "__main__":
    sys.exit(main())
