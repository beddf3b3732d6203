"""`herbx lot`: judge lots on the station whose agent runs in this home."""

import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from herbx.home import home
from herbx.photo_files import photos_in
from herbx.terminal import lot_text
from herbx.terminal.streams import JsonFlag, ask_secret, percent, print_json, print_table, stdout
from herbx_base.errors import RefusedError
from herbx_base.phrases import local_time
from herbx_base.translation import terminal_language
from herbx_lots.typed_input import lot_details, report_format

if TYPE_CHECKING:
    from herbx_edge.client import AgentClient

app = typer.Typer(help="Judge a lot, tray by tray, on this station.", no_args_is_help=True)

Lot = Annotated[str, typer.Argument(help="The lot's reference (the newest that has it) or its id.")]
Inspector = Annotated[str, typer.Option(help="Your name, for the record.")]
Photos = Annotated[
    list[Path] | None, typer.Argument(metavar="[PHOTO_OR_DIR]...", help="A photo for each tray.")
]
ModelName = Annotated[
    str | None, typer.Option("--model", help="The model's name, where several cover the claim.")
]
Camera = Annotated[bool, typer.Option("--camera", help="Capture a tray instead of reading files.")]


@app.command("open")
def open_lot(
    reference: Annotated[str, typer.Argument(help="The lot's number on its papers.")],
    supplier: Annotated[str, typer.Option(help="Who delivered it.")],
    claim: Annotated[str, typer.Option(help="The herb on the label: see herbx lot claims.")],
    sacks: Annotated[int, typer.Option(help="How many sacks the lot has.")],
    inspector: Inspector,
    limit: lot_text.Limit,
    model: ModelName = None,
    as_json: JsonFlag = False,
) -> None:
    """Open a lot, and learn how many sacks to sample."""
    details = lot_details(
        limit, reference=reference, supplier=supplier, claim=claim, sacks=sacks, inspector=inspector
    )
    _print_lot(_ask("POST", "/lots", params={"model": model}, json=details.model_dump()), as_json)


@app.command()
def claims(as_json: JsonFlag = False) -> None:
    """List what a lot can be claimed to be on this station."""
    offers = _ask("GET", "/claims")
    if as_json:
        print_json(offers)
        return
    print_table(
        ("Claim", "Model", "Best result"),
        (
            (
                each["claim"],
                each["model"],
                "No finding (screening only)" if each["screening"] else "Pass",
            )
            for each in offers
        ),
    )


@app.command()
def add(
    lot: Lot,
    photos: Photos = None,
    camera: Camera = False,
    sack: Annotated[
        int | None, typer.Option(help="The sack's number, if there are several.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Add trays, and say what to do next. Stops at the first tray that is refused."""
    from herbx_protocol.trays import TrayRecord

    for name, answer in _send_trays(f"{_url(lot)}/trays", photos, camera, sack=sack):
        if as_json:
            print_json(answer, more=True)
        else:
            counts = lot_text.verdict_counts(TrayRecord.model_validate(answer["tray"]).specimens)
            stdout.print(f"Tray {len(answer['lot']['trays'])} ({name}): {counts}")
    if not as_json:
        _print_lot(answer["lot"], as_json)


@app.command()
def show(lot: Lot, as_json: JsonFlag = False) -> None:
    """Give a lot's result, and the seeds that await review."""
    _print_lot(_ask("GET", _url(lot)), as_json)


@app.command("list")
def list_lots(
    search: Annotated[str, typer.Argument(help="Part of a reference, supplier or name.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """List the newest 50 lots that match."""
    lots = _ask("GET", "/lots", params={"search": search})
    if as_json:
        print_json(lots)
        return
    recalled = _recalled()
    print_table(
        ("Lot", "Supplier", "Claim", "Opened", "State", "Result", "Share", "Id"),
        (
            (
                lot["reference"],
                lot["supplier"],
                lot["claim"] + (" (synthetic)" if lot["model"]["synthetic"] else ""),
                local_time(datetime.fromisoformat(lot["opened_at"].replace("Z", "+00:00"))),
                "closed" if lot["closed_at"] else "open",
                lot["decision"]["outcome"]
                + " (model recalled)" * (lot["model"]["sha256"] in recalled),
                percent(lot["decision"]["share"]),
                lot["id"][:8],
            )
            for lot in lots
        ),
    )


@app.command()
def amend(
    lot: Lot,
    seeds: Annotated[list[str], typer.Argument(help="Each as TRAY.SEED, such as 3.17.")],
    finding: Annotated[
        Literal["authentic", "counterfeit", "not-a-seed"],
        typer.Option("--as", help="What they are."),
    ],
    inspector: Inspector,
    reason: Annotated[str, typer.Option(help="What you saw.")],
    as_json: JsonFlag = False,
) -> None:
    """Confirm or overrule seeds. Your PIN is asked for, or read from HERBX_PIN."""
    refs = [_seed(seed) for text in seeds for seed in text.replace(",", " ").split()]
    review = {"seeds": refs, "finding": finding, "inspector": inspector, "reason": reason}
    url = f"{_url(lot)}/amendments"
    _print_lot(_ask("POST", url, json=review | {"pin": ask_secret("HERBX_PIN", "PIN")}), as_json)


@app.command()
def explain(
    lot: Lot,
    seed: Annotated[str, typer.Argument(help="TRAY.SEED, such as 3.17.")],
    out: Annotated[Path, typer.Argument(metavar="FILE.png", help="Where to save the picture.")],
    view: Annotated[
        str,
        typer.Option(help="grad-cam++, grad-cam, occlusion, lime, rgb, grey, edge or references."),
    ] = "grad-cam++",
) -> None:
    """Draw where on a piece the model looked, or the reference pieces nearest to it."""
    url = _url(lot) + "/seeds/{tray}/{seed}".format(**_seed(seed))
    out.write_bytes(_agent().request("GET", url, params={"view": view}).content)


@app.command()
def close(lot: Lot, inspector: Inspector, as_json: JsonFlag = False) -> None:
    """Close a lot to further trays. If unsettled, it becomes inconclusive."""
    _print_lot(_ask("POST", f"{_url(lot)}/close", json={"inspector": inspector}), as_json)


@app.command()
def abandon(lot: Lot, inspector: Inspector, as_json: JsonFlag = False) -> None:
    """Close, as inconclusive, a lot whose model was withdrawn and that no other can judge."""
    _print_lot(_ask("POST", f"{_url(lot)}/abandon", json={"inspector": inspector}), as_json)


@app.command()
def report(
    lot: Lot, files: Annotated[list[Path], typer.Argument(help="Each a .html, .json or .csv.")]
) -> None:
    """Write the lot's report."""
    from herbx_base.durable import write_durably

    url = f"{_url(lot)}/report"
    for path, form in [(path, report_format(path)) for path in files]:
        params = {"format": form, "language": terminal_language()}
        write_durably(path, _agent().request("GET", url, params=params).content)
        stdout.print(f"Wrote {path}.")


@app.command()
def check(
    photos: Photos = None,
    camera: Camera = False,
    known: Annotated[
        Literal["authentic", "counterfeit"] | None, typer.Option(help="What the seeds truly are.")
    ] = None,
    claim: Annotated[str | None, typer.Option(help="The herb, if there are several.")] = None,
    model: ModelName = None,
    restart: Annotated[bool, typer.Option("--restart", help="Forget the earlier trays.")] = False,
    restart_all: Annotated[
        bool, typer.Option("--restart-all", help="Forget those of every claim and model.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Measure this station's error rates on known seeds. With no tray, show them."""
    from herbx_protocol.lots import CHECK_SEEDS, StationCheck

    if (photos or camera) and not known:
        raise RefusedError("check-truth-needed")
    chosen = {"claim": claim, "model": model}
    trays = _send_trays("/checks", photos, camera, truth=known, **chosen) if known else ()
    if restart or restart_all:
        _agent().request("DELETE", "/checks", params={"all": True} if restart_all else chosen)
    list(trays)
    checks = _ask("GET", "/checks")
    if as_json:
        print_json(checks)
        return
    if not checks:
        stdout.print("This station has not been checked, so lots use their bundle's error rates.")
    for each in map(StationCheck.model_validate, checks):
        state = "done" if each.done else f"not done: it takes {CHECK_SEEDS} seeds of each kind"
        claimed = f", claim {each.model.claim}" if each.model.claim else ""
        stdout.print(f"Model {lot_text.model_text(each.model)}{claimed}; station check {state}")
        print_table(
            ("Known to be", "Called authentic", "Called counterfeit", "Referred"),
            (
                (kind.removeprefix("of_"), *counts.values())
                for kind, counts in each.counts.model_dump(exclude={"by_rival"}).items()
            ),
        )


def _agent() -> "AgentClient":
    from herbx_edge.client import AgentClient

    return AgentClient(home())


def _ask(method: str, url: str, **options: Any) -> Any:
    return _agent().request(method, url, **options).json()


def _recalled() -> list[str]:
    return list(_ask("GET", "/status")["releases"]["recalled"])


def _url(lot: str) -> str:
    from herbx_protocol.lots import folded

    name = folded(lot)
    for first in _ask("GET", "/lots", params={"search": lot, "limit": 1}):
        if folded(first["reference"]) == name or (len(name) >= 8 and first["id"].startswith(name)):
            return f"/lots/{first['id']}"
    raise RefusedError("lot-name-unknown", name=lot)


def _seed(text: str) -> dict[str, int]:
    if not (match := re.fullmatch(r"(\d{1,9})\.(\d{1,9})", text)):
        raise RefusedError("seed-number-malformed", text=text)
    return {"tray": int(match[1]), "seed": int(match[2])}


def _send_trays(
    url: str, paths: list[Path] | None, camera: bool, **params: object
) -> Iterator[tuple[str, Any]]:
    """Checks the arguments at once, and sends each tray only when its answer is asked for."""

    def send(photo: Path | None) -> tuple[str, Any]:
        name, content = (str(photo), photo.read_bytes()) if photo else ("camera", None)
        try:
            if content == b"":
                raise RefusedError("photo-empty")
            return name, agent.request("POST", url, params=params, content=content).json()
        except RefusedError as error:
            if photo is None:
                raise
            raise error.about(photo) from error

    if bool(paths) == camera:
        raise RefusedError("trays-or-camera")
    photos = photos_in(paths) if paths else []
    if missing := next((each for each in photos if not each.is_file()), None):
        raise RefusedError("file-not-found", path=missing)
    agent, params["camera"] = _agent(), camera
    return map(send, photos if paths else [None])


def _print_lot(answer: Any, as_json: bool) -> None:
    from herbx_lots.wording import limit_text
    from herbx_protocol.lots import LotRecord, SeedRef

    if as_json:
        print_json(answer)
        return
    lot = LotRecord.model_validate(answer)
    stdout.print(
        f"Lot {lot.reference} ({'closed' if lot.closed_at else 'open'}): {lot.claim} from"
        f" {lot.supplier}; limit {limit_text(lot.limit)};"
        f" sacks to sample: {lot.sacks_to_sample} of {lot.sacks}"
    )
    lot_text.print_result(lot)
    if lot.model.sha256 in _recalled():
        stdout.print("That model has since been recalled, so do not rely on this result.")
    if lot.decision.tally.pending:
        pending = map(SeedRef.model_validate, _ask("GET", f"/lots/{lot.id}/pending"))
        stdout.print(f"Not reviewed: {' '.join(map(str, pending))}")
        stdout.print("See one with herbx lot explain, and record a finding with herbx lot amend.")
