"""The `herbx` command. An expected failure ends in one line on standard error and status 1."""

import gc
import io
import sys

import typer

from herbx.commands import account, agent, cloud, device, lot, model, pool, rollout
from herbx.commands.bench import bench
from herbx.commands.demo import demo
from herbx.commands.evaluate import audit, evaluate
from herbx.commands.inspect import inspect
from herbx.commands.locate import locate
from herbx.commands.study import study
from herbx.commands.train import train
from herbx.terminal import stderr
from herbx_protocol.errors import HerbxError

# fmt: off
_MODULES_BY_EXTRA = {
    "edge": {
        "PIL", "cryptography", "cv2", "fastapi", "httpx2", "jinja2", "numpy", "onnxruntime", "paho",
        "prometheus_client", "pydantic_settings", "securesystemslib", "tuf", "uvicorn",
    },
    "cloud": {
        "alembic", "amqtt", "argon2", "boto3", "botocore", "dask", "distributed", "matplotlib",
        "huggingface_hub", "mlflow", "onnx", "psycopg", "sqlalchemy", "timm", "torch",
    },
}
# fmt: on

app = typer.Typer(
    help="Herb-X tells an inspector whether a lot of herbal seed is what its label claims.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (demo, train, locate, inspect, evaluate, audit, study, bench):
    app.command()(_command)
for _group in (cloud, account, device, pool, model, rollout, agent, lot):
    app.add_typer(_group.app, name=_group.__name__.rpartition(".")[2])


def main() -> None:
    gc.set_threshold(*gc.get_threshold()[:2], 100)  # Full collections would slow every import.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A file's name need not be UTF-8.
    try:
        app(prog_name="herbx")
    except (HerbxError, OSError) as error:
        _fail(str(error))
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        for extra, modules in _MODULES_BY_EXTRA.items():
            if module in modules:
                _fail(f"{module} is missing: in the Herb-X checkout, run pip install '.[{extra}]'")
        raise


def _fail(cause: str) -> None:
    stderr.print(f"herbx: {cause}")
    sys.exit(1)
