"""Slow work, kept out of page loads. Each job's outcome is stored, so it outlives a restart."""

import logging
import os
import re
import subprocess
import threading
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, JsonValue
from sqlalchemy import select

from herbx_base.errors import HerbxError, RefusedError
from herbx_base.processes import start_child
from herbx_base.translation import N_
from herbx_cloud.cloud import Cloud
from herbx_store.schema.base import now
from herbx_store.schema.console import jobs

Kind = Literal["compare", "train"]
log = logging.getLogger(__name__)


class Job(BaseModel, frozen=True):
    id: int
    kind: Kind
    subject: str
    actor: str
    started_at: datetime
    ended_at: datetime | None
    error: str | None
    result: JsonValue


class Output(BaseModel):
    """How far a training has come, and the last lines that it printed."""

    stage: str | None = None
    done: int = 0
    total: int = 0
    lines: list[str] = []


class Jobs:
    """A cloud has one console, so a job that is unfinished when it starts was cut short."""

    def __init__(self, cloud: Cloud, train_command: Sequence[str]) -> None:
        self._cloud, self._train_command = cloud, train_command
        self._turn = {"compare": threading.Lock(), "train": threading.Lock()}
        self._child: subprocess.Popen[bytes] | None = None
        cut_short = {"ended_at": now(), "error": N_("The cloud stopped before this finished.")}
        with cloud.store.write() as connection:
            connection.execute(jobs.update().filter_by(ended_at=None).values(cut_short))

    def latest(self, kind: Kind, subject: str) -> Job | None:
        query = select(jobs).filter_by(kind=kind, subject=subject).order_by(jobs.c.id.desc())
        with self._cloud.store.read() as connection:
            row = connection.execute(query.limit(1)).mappings().first()
        return Job(**row) if row else None

    def start(self, kind: Kind, subject: str, actor: str, work: Callable[[int], JsonValue]) -> None:
        """`work` gets the job's id. Jobs of a kind take turns."""
        key = {"kind": kind, "subject": subject}
        with self._cloud.store.write(lock="jobs") as connection:
            if connection.scalar(select(jobs.c.id).filter_by(**key, ended_at=None)):
                raise RefusedError(N_("That is running already. Wait for it to finish."))
            row = jobs.insert().values(**key, actor=actor, started_at=now()).returning(jobs.c.id)
            job_id = connection.execute(row).scalar_one()
        threading.Thread(target=self._run, args=(kind, job_id, work), daemon=True).start()

    def train(self, name: str, options: Sequence[str], actor: str) -> None:
        """Run `herbx train`, in a process of its own, since it may take all the memory."""
        if not self._train_command:
            raise RefusedError("this console was started without a way to train")

        def work(job_id: int) -> None:
            path = self._log_path(job_id)
            path.parent.mkdir(exist_ok=True)
            with path.open("wb") as file:
                command = [*self._train_command, f"--name={name}", *options]
                streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
                child = start_child(command, env=os.environ | {"HERBX_PROGRESS": "1"}, **streams)
            self._child = child
            if status := child.wait():
                last = self.output(job_id).lines[-1:] if status > 0 else []
                cause = "".join(last).removeprefix("herbx: ")
                raise RefusedError(cause or f"training ended with status {status}")

        self.start("train", name, actor, work)

    def output(self, job_id: int) -> Output:
        path, output = self._log_path(job_id), Output()
        for line in path.read_text(errors="replace").splitlines() if path.exists() else ():
            if step := re.fullmatch(r"(.+): (\d+)/(\d+)", line):
                output.stage, output.done, output.total = step[1], int(step[2]), int(step[3])
            else:
                output.lines = [*output.lines[-19:], line]
        return output

    def close(self) -> None:
        if self._child is not None:
            self._child.kill()

    def _run(self, kind: Kind, job_id: int, work: Callable[[int], JsonValue]) -> None:
        outcome: dict[str, JsonValue]
        try:
            with self._turn[kind]:
                outcome = {"result": work(job_id)}
        except HerbxError as error:
            outcome = {"error": str(error)}
        except Exception as error:
            log.exception("job %s failed", job_id)
            outcome = {"error": str(error) or type(error).__name__}
        with self._cloud.store.write() as connection:
            connection.execute(jobs.update().filter_by(id=job_id).values(**outcome, ended_at=now()))

    def _log_path(self, job_id: int) -> Path:
        return self._cloud.folder / "jobs" / f"{job_id}.log"
