"""Clocks for calls, commands and servers. Whatever fails ends the benchmark."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.table.results import Measure, Section
from tests.support.console import PASSWORD
from tests.support.releases import PASSPHRASE
from tests.support.services import running

PIN = "4821"
_HERBX = Path(sys.executable).with_name("herbx")
_STOPWATCH = [sys.executable, "-S", Path(__file__).with_name("stopwatch.py")]
timed_commands: set[str] = set()


def once(job: Callable[[], object]) -> Measure:
    started_s = time.perf_counter()
    job()
    return Measure(time.perf_counter() - started_s)


def median(job: Callable[[], object], runs: int = 5) -> Measure:
    """After a first call, which stands alone if it took over a second."""
    first = once(job)
    return first if first.seconds > 1 else statistics.median_low(once(job) for _ in range(runs))


def race(
    jobs: Mapping[str, Callable[[], object]],
    rounds: int,
    settle: Callable[[], object] = lambda: None,
) -> dict[str, Measure]:
    """Each job's median, warm, with the jobs taking turns. `settle` is called between them."""
    times: dict[str, list[Measure]] = {name: [] for name in jobs}
    for _ in range(1 + rounds):
        for name, job in jobs.items():
            settle()
            time.sleep(0.1)  # Or the last job's threads, still spinning, would slow this one.
            times[name].append(once(job))
    return {name: statistics.median_low(each[1:]) for name, each in times.items()}


def peak_mb(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


class Shell:
    """Runs `herbx` in one home, each time as a new process, and records it in a section."""

    def __init__(self, section: Section, home: Path) -> None:
        self.section, self.home = section, home
        home.mkdir(parents=True, exist_ok=True)
        self.environment = os.environ | {"HERBX_HOME": str(home), "HERBX_PIN": PIN}
        self.environment |= {"HERBX_SECOND_PIN": PIN, "HERBX_ROOT_PASSPHRASE": PASSPHRASE}
        self.environment |= {"HERBX_APPROVAL_PASSPHRASE": PASSPHRASE, "HERBX_PASSWORD": PASSWORD}

    def __call__(
        self, feature: str | None, command: str, *arguments: object, may_fail: bool = False
    ) -> str:
        """Returns the output. With no `feature`, the command only sets the scene."""
        words = [*command.split(), *map(str, arguments)]
        with tempfile.NamedTemporaryFile("r") as figures:
            done = subprocess.run(
                [*_STOPWATCH, figures.name, _HERBX, *words],
                cwd=self.home,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            seconds, kilobytes = map(float, figures.read().split())
        assert may_fail or not done.returncode, f"herbx {words}\n{done.stdout}{done.stderr}"
        if feature:
            self._record(feature, command, Measure(seconds, kilobytes * 1024 / 1e6))
        return done.stdout

    def json(self, feature: str | None, command: str, *arguments: object) -> Any:
        return json.loads(self(feature, command, *arguments, "--json"))

    @contextmanager
    def cloud(self, feature: str | None = None) -> Iterator[tuple[int, str]]:
        """`herbx cloud up`, timed until it is ready. Yields its process id and console's URL."""
        command, started_s = [_HERBX, "cloud", "up", "--json"], time.perf_counter()
        with running(command, env=self.environment, stdout=subprocess.PIPE) as process:
            console = json.loads(process.stdout.readline())["console"]
            if feature:
                ready = Measure(time.perf_counter() - started_s, peak_mb(process.pid))
                self._record(feature, "cloud up", ready)
            yield process.pid, console

    def _record(self, feature: str, command: str, measure: Measure) -> None:
        timed_commands.add(command)
        self.section.record(feature, "command", measure)
        print(f"{measure.seconds:8.2f} s  herbx {command}", file=sys.stderr, flush=True)
