"""How long work tells its caller where it is."""

from collections.abc import Callable

from herbx_base.phrases import Phrase

Progress = Callable[[Phrase, int, int], None]
"""Called with a stage, how many of its steps are done, and how many it has."""


def unwatched(stage: Phrase, done: int, total: int) -> None:
    """The `Progress` of work that nobody follows."""
