"""`herbx study`: recipes × folds × random seeds, side by side in one report."""

from datetime import timedelta
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from herbx.cli.cloud.opening import open_cloud
from herbx.terminal.streams import JsonFlag, print_json, print_table, progress_bars, stderr, stdout
from herbx_base.errors import RefusedError


def study(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="DIR/CLASS/[LOT/]photo. Several pool.")
    ],
    authentic: Annotated[str, Option(metavar="CLASS", help="The class that is the true herb.")],
    out: Annotated[
        Path, Option(metavar="DIR", help="For the report and the runs. Finished runs are reused.")
    ] = Path("study"),
    external: Annotated[
        list[Path] | None, Option(metavar="DIR", help="Photos that are only scored. Repeatable.")
    ] = None,
    preset: Annotated[
        str, Option(metavar="NAME", help="comparison, focal-loss, alpha-sweep, rgb-ge or a .toml.")
    ] = "comparison",
    recipe: Annotated[
        list[str] | None, Option(metavar="NAME", help="Instead of the preset's. Repeatable.")
    ] = None,
    folds: Annotated[int | None, Option(help="1 holds out a fifth, as herbx train does.")] = None,
    seeds: Annotated[int | None, Option(help="How many random seeds for each fold.")] = None,
    shifts: Annotated[bool, Option(help="Also score through a simulated camera.")] = True,
    reduced: Annotated[
        bool, Option("--reduced", help="Cut the papers' recipes down for a CPU.")
    ] = False,
    jobs: Annotated[
        int | None,
        Option(min=1, help="Local processes. By default one a core, or one with a GPU."),
    ] = None,
    dask: Annotated[
        str | None, Option(metavar="tcp://HOST:PORT", help="Run on this Dask scheduler's workers.")
    ] = None,
    estimate: Annotated[bool, Option("--estimate", help="Print the time needed and stop.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Compare recipes on your own photos, with the papers' tables and figures."""
    if dask and jobs:
        raise RefusedError("study-jobs-with-dask")
    if out.is_file():
        raise RefusedError("study-folder-is-a-file", path=out)

    from herbx_cloud.studies import log_run, plan_study
    from herbx_trainer.study.preset import Preset
    from herbx_trainer.study.report import write_report
    from herbx_trainer.study.workers import dask_workers, local_workers

    given = {"recipes": recipe, "folds": folds, "seeds": seeds, "scales": None if shifts else ()}
    design = Preset.load(preset, {key: each for key, each in given.items() if each is not None})
    cloud = open_cloud(*folders, *external or ())
    pool = dask_workers(dask) if dask else local_workers(jobs)
    with progress_bars() as report:
        with pool as workers:
            plan = plan_study(design, folders, external or [], authentic, out, reduced, report)
            if not estimate:
                out.mkdir(parents=True, exist_ok=True)
            for note in plan.notes:
                stderr.print(note)
            left, seconds = len(plan.untrained()), round(plan.estimate_s(workers))
            (stdout if estimate and not as_json else stderr).print(
                f"{left} of {len(plan.runs)} runs to train, {workers.slots} at a time: "
                f"about {timedelta(seconds=seconds)}."
            )
            if estimate:
                if as_json:
                    print_json({"runs": len(plan.runs), "to_train": left, "estimate_s": seconds})
                return
            plan.carry_out(workers, partial(log_run, cloud, plan), report)
        page, summary = write_report(plan)
    if as_json:
        runs = [
            {"recipe": run.recipe.name, "fold": run.fold_number, "seed": run.seed}
            | {"bundle": str(run.bundle)}
            for run in plan.runs
        ]
        header = {"report": str(page), "synthetic": plan.runs[0].fold.synthetic}
        print_json(header | {"reduced": plan.reductions, "summary": summary.records, "runs": runs})
        return
    for name, rows in groupby(summary.texts, key=lambda row: row[0]):
        stdout.print(f"\n{name}")
        print_table(summary.header[1:], (row[1:] for row in rows))
    if plan.runs[0].fold.synthetic:
        stdout.print("These seeds are synthetic.")
    stdout.print(f"Wrote {page}.")
