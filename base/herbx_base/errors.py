"""Expected errors, in two families by what the caller does about them.

An error is a stable code with values. The catalogue in `locale/` has its cause and its remedy.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from herbx_base.phrases import Phrase, as_json, said
from herbx_base.translation import Language

_Self = TypeVar("_Self", bound="HerbxError")


class HerbxError(Exception):
    """An expected failure. `str` gives it in English, as a terminal would show it."""

    retry: ClassVar[bool] = False
    """Whether the same request may succeed later."""

    def __init__(self, code: str | Phrase, /, **values: object) -> None:
        self.phrase = code if isinstance(code, Phrase) else Phrase(code, as_json(values))
        super().__init__(self.phrase)

    def __str__(self) -> str:
        return str(self.phrase)

    @property
    def code(self) -> str:
        return self.phrase.code

    @property
    def values(self) -> dict[str, Any]:
        return self.phrase.values

    def about(self: _Self, subject: object) -> _Self:
        """The same error, said of a file or the like."""
        if "about" in self.values:
            subject = f"{subject}: {self.values['about']}"
        error = type(self)(Phrase(self.code, self.values | as_json({"about": subject})))
        vars(error).update(vars(self) | vars(error))
        return error

    def to_json(self, language: Language = "en", terminal: bool = True) -> dict[str, Any]:
        """As `--json` and the HTTP APIs give it."""
        line = self.phrase.line(language, terminal)
        return {"error": line, **self.phrase.to_json(), "retry": self.retry}


class RefusedError(HerbxError):
    """The request is wrong or not allowed; repeating it will not help."""


class NewerFormatError(RefusedError):
    """A later Herb-X wrote this. It is not damaged, so nothing may delete or replace it."""


class TooEarlyError(RefusedError):
    """Nothing has failed, and the request may be right once what it waits for has happened."""

    retry = True


class UnavailableError(HerbxError):
    """Something needed is out of reach for now; the same request may succeed later."""

    retry = True


def error_from_json(sent: Mapping[str, Any]) -> HerbxError:
    """The error that `to_json` described. An unknown code keeps its sender's words."""
    family = UnavailableError if sent.get("retry") else RefusedError
    coded = Phrase(str(sent.get("code")), dict(sent.get("values") or {}))
    return family(said(coded, sent["error"]))


def from_os_error(error: OSError) -> HerbxError:
    """What the operating system refused, with a code."""
    path = error.filename
    if path is not None and isinstance(error, FileNotFoundError):
        return RefusedError("file-not-found", path=path)
    if path is not None and isinstance(error, PermissionError):
        return RefusedError("file-not-allowed", path=path)
    if path is not None and isinstance(error, IsADirectoryError):
        return RefusedError("file-is-a-folder", path=path)
    if path is not None and isinstance(error, NotADirectoryError | FileExistsError):
        return RefusedError("file-in-the-way", path=path)
    return UnavailableError("system-failed", cause=error)
