"""`herbx verify`: whether a report is whole, and signed by a station that this home trusts."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from herbx.home import home
from herbx.terminal.streams import JsonFlag, print_json, stdout
from herbx_base.errors import RefusedError
from herbx_base.phrases import phrase
from herbx_base.translation import terminal_language

if TYPE_CHECKING:
    from herbx_cloud.lots.standing import Standing
    from herbx_lots.report.seal import Verified

_MAX_GB = 2


def verify(
    report: Annotated[Path, typer.Argument(help="A .html, .json or .csv report.")],
    as_json: JsonFlag = False,
) -> None:
    """Check that a report is unchanged, and signed by a station of this home's fleet."""
    from herbx_lots.wording import headline

    try:
        if report.stat().st_size > _MAX_GB * 10**9:
            raise RefusedError("report-too-large", gigabytes=_MAX_GB)
        found, standing = _verified(report.read_bytes())
    except RefusedError as error:
        raise error.about(report) from error
    device_id, site = found.station.device_id, found.station.site
    if as_json:
        held = standing and {"holds": standing.holds, **standing.said.to_json()}
        print_json(
            found._asdict() | {"station": {"device_id": device_id, "site": site}, "standing": held}
        )
        return
    lot, lot_id, result = found.reference, found.lot_id[:8], headline(found.outcome)
    unknown = phrase("verified-own-key") if found.own_key else phrase("verified-without-cloud")
    for said in (
        phrase("verified-by-cloud", device_id=device_id, site=site)
        if found.issued_by_cloud
        else phrase("verified-by-station", device_id=device_id, site=site),
        phrase("verified-final", lot=lot, id=lot_id, result=result)
        if found.closed
        else phrase("verified-provisional", lot=lot, id=lot_id, result=result),
        *[phrase("verified-carried")] * found.carried,
        *[phrase("caution-unapproved")] * found.unapproved,
        standing.said if standing else unknown,
    ):
        stdout.print(said.sentences(terminal_language()))


def _verified(content: bytes) -> "tuple[Verified, Standing | None]":
    """A home may hold both a cloud and a station, and they need not be of one fleet."""
    from herbx_edge.home import AgentHome
    from herbx_edge.uplink.own_identity import identity_in, is_alone
    from herbx_lots.report import seal
    from herbx_protocol.signatures import Trust

    identity = AgentHome(home()) / "identity"
    has_station = is_alone(identity) or (identity / "identity.json").exists()
    if (home() / "cloud").is_dir():
        try:
            return _by_cloud(content)
        except RefusedError as error:
            if error.code not in ("report-untrusted", "report-of-lone-station") or not has_station:
                raise
    if not has_station:  # Nobody is trusted, but the refusal says if it is unsigned or altered.
        return seal.verify(content, Trust(())), None
    return seal.verify(content, identity_in(identity).trust), None


def _by_cloud(content: bytes) -> "tuple[Verified, Standing]":
    """A script that asks only for the status must not sell a lot that has failed since."""
    from herbx_cloud.cloud import Cloud
    from herbx_cloud.lots.standing import standing_of
    from herbx_lots.report import seal
    from herbx_protocol.lots import ACCEPTED

    cloud = Cloud.open(home())
    trust = cloud.authority.trust
    found = seal.verify(content, trust)
    standing = standing_of(cloud.store, found, trust)
    if found.outcome in ACCEPTED and standing.instead not in (None, found.outcome, "pass"):
        raise RefusedError(standing.said)
    return found, standing
