"""What a station says is wrong with it: in the reader's language, or else in its English note.

A station may be newer than the cloud, or faulty, so its phrases are checked before they are stored.
"""

import json

from herbx_base.errors import verbatim
from herbx_base.phrases import Phrase
from herbx_protocol.status import DeviceStatus

_MOST_CHARACTERS = 4000
_MOST_NESTED = 8
"""Phrases and lists inside one another. The work of wording them can double with each."""


def with_sound_phrases(status: DeviceStatus) -> DeviceStatus:
    """Each phrase that cannot be put into words gives way to the note beside it."""
    warnings = tuple(
        said if _is_sound(said) else verbatim(note)
        for note, said in zip(status.warnings, _warning_phrases(status), strict=True)
    )
    failures = tuple(
        each if _is_sound(each.phrase) else each.model_copy(update={"phrase": None})
        for each in status.releases.failures
    )
    releases = status.releases.model_copy(update={"failures": failures})
    return status.model_copy(update={"warning_phrases": warnings, "releases": releases})


def troubles(status: DeviceStatus) -> list[Phrase]:
    """A stored status's warnings, its trouble with updates, and the bundles that it set aside."""
    releases = status.releases
    return [
        *_warning_phrases(status),
        *([verbatim(releases.update_error)] if releases.update_error else []),
        *(each.phrase or verbatim(each.cause) for each in releases.failures),
    ]


def _warning_phrases(status: DeviceStatus) -> tuple[Phrase, ...]:
    if len(status.warning_phrases) == len(status.warnings):
        return status.warning_phrases
    return tuple(map(verbatim, status.warnings))


def _is_sound(said: Phrase | None) -> bool:
    if said is None or len(json.dumps(said.to_json(), ensure_ascii=False)) > _MOST_CHARACTERS:
        return False
    return _can_be_worded(said.to_json(), _MOST_NESTED)


def _can_be_worded(value: object, depth: int) -> bool:
    def holds_only_such(inner: list[object]) -> bool:
        return depth > 0 and all(_can_be_worded(each, depth - 1) for each in inner)

    match value:
        case {"code": str(code), "values": dict(values), **others} if not others:
            said = Phrase(code, values)
            if not (said.known and holds_only_such([*values, *values.values()])):
                return False
            return code not in str(said).split(": ")  # As when a value is missing.
        case {"time": str(moment), **others} if not others:
            return moment.isprintable()
        case list():
            return holds_only_such(value)
        case str():
            return value.isprintable()
    return not isinstance(value, dict)
