"""`herbx agent`: enrol, run and look after a station."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from herbx.home import home
from herbx.terminal.serving import log_to_stderr
from herbx.terminal.streams import (
    JsonFlag,
    ask_secret,
    error_json,
    marked,
    print_error,
    print_json,
    print_table,
    stdout,
)
from herbx_base.errors import RefusedError
from herbx_base.phrases import local_time, phrase
from herbx_base.translation import terminal_language

if TYPE_CHECKING:
    from herbx_edge.home import AgentHome
    from herbx_edge.uplink.outbox import Outbox

app = typer.Typer(help="Enrol, run and look after this station.", no_args_is_help=True)

Step = Literal["empty", "card", "disc", "forget"]


@app.command()
def enrol(
    token: Annotated[str, typer.Argument(help="The one-time token from `herbx device token`.")],
    as_json: JsonFlag = False,
) -> None:
    """Join a fleet. Lots and unsent records from before are kept."""
    from herbx_edge.uplink.identity import Identity
    from herbx_edge.uplink.own_identity import is_alone

    with _home().held():
        was_alone = is_alone(_home() / "identity")
        identity = Identity.enrol(token, _home() / "identity")
    if as_json:
        print_json({"device": identity.device_id, "site": identity.site})
    else:
        if was_alone:
            stdout.print(phrase("lone-station-enrolled").sentences(terminal_language()))
        stdout.print(f"Enrolled as {identity.device_id} at {identity.site}. Next: herbx agent run")


@app.command()
def run(
    model: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE.herbx",
            help="Run with no cloud, on this bundle; may be repeated. It is remembered.",
        ),
    ] = None,
) -> None:
    """Serve the screen, the API and the watched folder."""
    import logging

    from herbx_edge.service import serve

    log_to_stderr()
    logging.getLogger("herbx_edge").setLevel(logging.INFO)
    serve(_home(), model or (), lambda url: print(f"The station's screen is at {url}", flush=True))


@app.command()
def status(as_json: JsonFlag = False) -> None:
    """Show the running agent's models, connection and unsent records."""
    from herbx_edge.client import AgentClient
    from herbx_edge.status import AgentStatus

    client = AgentClient(home())
    answer = client.request("GET", "/status").json()
    if as_json:
        print_json(answer | {"url": client.url})
        return
    now = AgentStatus.model_validate(answer)
    rows = [("station", f"{now.device} at {now.site}"), ("api", client.url)]
    if client.fingerprint:
        rows.append(("tls", f"SHA-256 {client.fingerprint}"))
    for each in now.releases.serving:
        version = "(unapproved)" if each.model.unapproved else f"version {each.model.version}"
        model = marked(f"{each.model.name} {version}", each.model.synthetic)
        rows.append(("model", f"{model} on {each.backend} ({each.backend_reason})"))
    if now.enrolled:
        link = "connected" if now.connected else f"offline: {now.link_problem or 'connecting'}"
        unsent = f"{now.backlog.records} records, {now.backlog.size_bytes / 1e6:.1f} MB"
        rows += ("cloud", link), ("unsent", unsent)
    if signed_at := now.releases.news_signed_at:
        rows.append(("news", f"signed at {local_time(signed_at)}"))
    if now.settings and now.settings.version:
        rows.append(("settings", f"version {now.settings.version} of the fleet's"))
    rows += [
        ("folder", now.watched_folder),
        *(("warning", warning) for warning in now.warnings),
        *(("failed", f"{f.name} {f.sha256[:12]}: {f.cause}") for f in now.releases.failures),
        *(("updates", error) for error in filter(None, [now.releases.update_error])),
        *(("set aside", f"{p.kind} of {p.record_id}: {p.reason}") for p in now.set_aside),
    ]
    for title, text in rows:
        stdout.print(f"{title:<10}{text}")


@app.command()
def pin(
    name: Annotated[str | None, typer.Argument(help="The inspector. Leave out to list.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take the PIN away.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Set an inspector's PIN. It is asked for, or read from HERBX_PIN."""
    from herbx_edge.inspection.inspectors import Inspectors

    pins = Inspectors(_home() / "pins.json")
    if name is None and remove:
        raise RefusedError("pin-name-needed")
    if name is not None:
        pins.remove(name) if remove else pins.set(name, ask_secret("HERBX_PIN", "PIN", twice=True))
    if as_json:
        print_json(pins.names())
    else:
        stdout.print(f"Inspectors with a PIN: {', '.join(pins.names()) or 'none'}")


@app.command()
def doctor(as_json: JsonFlag = False) -> None:
    """Find faults, and say how to mend them.

    It checks the agent, camera, disk, GPU, certificate, broker and clock.
    """
    from herbx_edge.doctor import examine

    findings = list(examine(_home()))
    rows = [each._asdict() | {"detail": each.detail.line(terminal_language())} for each in findings]
    if as_json:
        print_json([row | each.detail.to_json() for row, each in zip(rows, findings, strict=True)])
    else:
        print_table(("part", "state", "detail"), (list(row.values()) for row in rows))
    if faults := [finding.part for finding in findings if finding.state == "fault"]:
        raise RefusedError("doctor-found-faults", parts=faults)


@app.command()
def calibrate(
    step: Annotated[Step, typer.Argument(help="What is on the tray; begin with empty.")],
    photo: Annotated[Path | None, typer.Argument(help="A photo, instead of the camera.")] = None,
    mm: Annotated[float | None, typer.Option(help="The disc's diameter.")] = None,
    auto_exposure: Annotated[
        bool, typer.Option("--auto-exposure", help="For a camera that holds no exposure.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Calibrate light, colour and scale.

    Begin with the empty tray, then show a grey or colour card, then a coin or disc.
    """
    from herbx_edge.client import AgentClient

    client, summary = AgentClient(home()), None
    if step == "forget":
        client.request("DELETE", "/calibration")
    else:
        summary = client.request(
            "POST",
            f"/calibration/{step}",
            params={"camera": photo is None, "mm": mm, "auto_exposure": auto_exposure},
            content=photo.read_bytes() if photo else None,
        ).json()
    if as_json:
        print_json(summary)
    elif summary is None:
        stdout.print("The station is not calibrated.")
    else:
        scale = summary["mm_per_px"]
        stdout.print(
            f"Light evened, exposure {'locked' if summary['exposure'] else 'not locked'}, "
            f"colour {'corrected' if summary['card'] else 'not corrected'}, "
            + (f"{scale:.4f} mm a pixel." if scale else "no scale.")
        )


@app.command()
def export(
    stick: Annotated[Path, typer.Argument(help="The mounted USB stick.")],
    as_json: JsonFlag = False,
) -> None:
    """Copy unsent records to a USB stick. The cloud's receipts are taken off it."""
    from herbx_edge.uplink.identity import Identity
    from herbx_edge.uplink.usb_export import exchange

    identity = Identity.load(_home() / "identity")
    with _outbox() as outbox:
        done = exchange(identity, outbox, stick)
    if as_json:
        errors = [error_json(problem) for problem in done.problems]
        print_json(
            done._asdict() | {"problems": [each["error"] for each in errors], "errors": errors}
        )
        return
    for problem in done.problems:
        print_error(problem)
    stdout.print(f"Took {done.receipts_taken} receipts and wrote {done.packets_written} packets.")


@app.command()
def resend(as_json: JsonFlag = False) -> None:
    """Queue again the packets that the cloud refused."""
    with _outbox() as outbox:
        count = outbox.retry_set_aside()
    if as_json:
        print_json({"packets": count})
    else:
        stdout.print(f"Queued {count} packets again.")


def _home() -> "AgentHome":
    from herbx_edge.home import AgentHome

    return AgentHome(home())


def _outbox() -> "closing[Outbox]":
    from herbx_edge.settings import AgentSettings
    from herbx_edge.uplink.outbox import Outbox

    return closing(Outbox(_home().outbox_folder(), AgentSettings.of(_home()).upload, mends=False))
