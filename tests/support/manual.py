"""The manual's commands, and a reader who types them as they are written.

A ```sh block is run by its page's test. A ```sh slow block takes minutes, and a ```sh elsewhere
block needs root, Docker, a Jetson or another host: those are only held to the command line's
grammar.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
GUIDES = {
    "cloud": "run-a-fleet",
    "console": "connect-a-lims",
    "releases": "release-and-recall",
    "station": "set-up-a-jetson",
    "training": "train-from-folders",
}
"""A reference page's reader follows its guide first, so that one set-up serves both."""


def blocks(page, fence):
    """The text of each block whose opening fence matches the pattern."""
    found = re.findall(r"^( *)```(\w[^\n]*)\n(.*?)^\1```$", PAGES[page].read_text(), re.M | re.S)
    return [text for _, opening, text in found if re.fullmatch(fence, opening)]


def commands(page, fence="sh"):
    lines = "".join(blocks(page, fence)).replace("\\\n", " ").splitlines()
    return [line.strip() for line in lines if line.strip() and not line.strip().startswith("#")]


class Reader(ExitStack):
    """Runs a page's commands in order, each in a new shell in `folder`. Each must succeed.

    Leaving the `with` block runs those that are left, and stops what `start` started.
    `environment` may be changed between commands, to move to another machine's home.
    """

    def __init__(self, page, folder, **environment):
        super().__init__()
        self.folder, self.typed = folder, []
        self.environment = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        self.environment |= environment
        self._left = [*(commands(GUIDES[page]) if page in GUIDES else ()), *commands(page)]
        self._words = {}

    def fill(self, placeholder, value):
        """From now on, type `value` where the page says `placeholder`."""
        self._words[placeholder] = str(value)

    def run(self, part):
        """Run up to and including the next command that contains `part`, and return its output."""
        self._run_until(part)
        return self._run_next()

    def start(self, part):
        """Like `run`, but leave that command running. Its output is the process's `stdout`."""
        self._run_until(part)
        process = self.enter_context(self._spawn_next())
        self.callback(_stop, process)
        return process

    def __exit__(self, *failure):
        try:
            while self._left and failure[0] is None:
                self._run_next()
        finally:
            super().__exit__(*failure)

    def _run_until(self, part):
        assert any(part in each for each in self._left), f"the page has no more {part!r}"
        while part not in self._left[0]:
            self._run_next()

    def _run_next(self):
        with self._spawn_next(stderr=subprocess.PIPE) as process:
            try:
                output, errors = process.communicate(timeout=300)
            finally:
                _stop(process)
        assert process.returncode == 0, f"{self.typed[-1]}\n{output}{errors}"
        assert "leaked" not in errors, errors
        return output

    def _spawn_next(self, **options):
        command = self._left.pop(0)
        for placeholder, value in self._words.items():
            command = command.replace(placeholder, value)
        self.typed.append(command)
        return subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=self.folder,
            env=os.environ | {name: str(value) for name, value in self.environment.items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # So that a pipeline can be stopped whole.
            **options,
        )


def _stop(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
