"""A finished study as one page that runs no script and fetches nothing, and its tables as CSV."""

import base64
import math
from collections.abc import Iterator
from pathlib import Path

from herbx_base.durable import write_durably
from herbx_base.web.pages import Pages
from herbx_trainer.study.driver import Study
from herbx_trainer.study.figures import make_figures
from herbx_trainer.study.galleries import make_galleries
from herbx_trainer.study.runs import Run
from herbx_trainer.study.table import Table, write_csv
from herbx_trainer.study.tables import GAMMA, make_tables


def write_report(study: Study) -> tuple[Path, Table]:
    """Returns the page and the summary."""
    tables, folder = make_tables(study), study.folder / "tables"
    folder.mkdir(exist_ok=True)
    for name in ("gap", "paired"):  # An earlier, wider study may have had these.
        (folder / f"{name}.csv").unlink(missing_ok=True)
    for table in tables.values():
        write_csv(folder / f"{table.name}.csv", table.records)
    for run in study.runs:
        write_csv(run.folder / "predictions.csv", _predictions(run))

    pages = Pages("herbx_trainer", "study", filters={"base64": _base64})
    page = pages.render(
        "report.html",
        "en",
        study=study,
        fold=study.runs[0].fold,
        tables=tables,
        figures=make_figures(study),
        galleries=make_galleries(study),
        gamma=GAMMA,
    )
    write_durably(path := study.folder / "report.html", page.encode(errors="replace"))
    return path, tables["summary"]


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _predictions(run: Run) -> Iterator[dict[str, object]]:
    for scored in run.scored:
        for seed, called, row in zip(
            scored.seeds.seeds, scored.called, scored.outcomes, strict=True
        ):
            yield {
                "test_set": scored.seeds.name,
                "photo": seed.photo,
                **seed.box._asdict(),
                "class": seed.label,
                "called": called,
                "verdict": row["verdict"],
                "reason": row["reason"],
                "p_t": math.exp(-row["loss"]) if seed.crop else None,
            }
