"""What a version can say of each claim, for `herbx train` and `herbx model show`."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from herbx.terminal.streams import percent, print_table, stdout

if TYPE_CHECKING:
    from herbx_registry.versions.claims import ClaimSummary, Rival
    from herbx_registry.versions.records import Version
    from herbx_registry.versions.shares import Share

_FEW_CLAIMS = 4
"""With more, each claim gets one line, for its worst look-alikes."""


def claims_json(claims: Sequence["ClaimSummary"]) -> dict[str, object]:
    return {each.name: each.model_dump(mode="json", exclude={"name"}) for each in claims}


def print_claims(version: "Version", claims: Sequence["ClaimSummary"]) -> None:
    header = ["claim", "", "false alarms", "referred"]
    rows = [
        [
            each.name,
            "screening only" if each.screening else "measured",
            _counted(each.false_alarms),
            _counted(each.referred),
        ]
        for each in claims
    ]
    stdout.print()
    if len(claims) > _FEW_CLAIMS:
        for row, each in zip(rows, claims, strict=True):
            row += [_worst(each.worst_missed, "missed"), _worst(each.worst_unseen, "unseen")]
        print_table([*header, "most missed", "most missed if never shown"], rows)
        show = shlex.join(["herbx", "model", "show", version.name, str(version.number)])
        stdout.print(f"Each knows every other class as a look-alike: {show} --claim CLASS")
    else:
        print_table(header, rows)
        _print_rivals(claims)
    lacking: dict[str, list[str]] = {}
    for each in claims:
        if each.screening:
            lacking.setdefault("; ".join(map(str, each.lacks)), []).append(each.name)
    for lacks, names in lacking.items():
        stdout.print(f"{', '.join(names)}: screening only, so never a Pass. It needs {lacks}.")


def _print_rivals(claims: Sequence["ClaimSummary"]) -> None:
    rows = [
        (each.name, rival.name, _counted(rival.missed, rival.rated), _counted(rival.unseen))
        for each in claims
        for rival in each.rivals
    ]
    if rows:
        print_table(("claim", "look-alike", "missed", "missed if never shown"), rows)
    else:
        stdout.print("It knows no look-alike.")


def _counted(share: "Share", rated: bool = True) -> str:
    if not share.total:
        return "not measured"
    return f"{percent(share.rate) if rated else 'not measured'} ({share.wrong} of {share.total})"


def _worst(rival: "Rival | None", figure: str) -> str:
    if rival is None:
        return "not measured"
    share = getattr(rival, figure)
    return f"{rival.name} {_counted(share)}" if share.wrong else "none"
