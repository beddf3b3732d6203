"""The `herbx` command. An expected failure ends in one line on standard error and status 1."""

import sys
from importlib import import_module

import typer

from herbx.terminal import stderr
from herbx_protocol.errors import HerbxError

COMMANDS = ("demo", "train", "locate", "inspect", "evaluate")
GROUPS = ("cloud", "device", "pool", "model", "rollout", "agent", "lot")

# fmt: off
_MODULES_BY_EXTRA = {
    "edge": {
        "PIL", "cryptography", "cv2", "fastapi", "httpx2", "jinja2", "numpy", "onnxruntime", "paho",
        "prometheus_client", "pydantic_settings", "securesystemslib", "tuf", "uvicorn",
    },
    "cloud": {
        "alembic", "amqtt", "boto3", "botocore", "matplotlib", "mlflow", "onnx", "onnxscript",
        "psycopg", "sqlalchemy", "timm", "torch",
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


@app.callback()
def _group() -> None:
    pass


for _name in COMMANDS + GROUPS:
    try:
        _module = import_module(f"herbx.commands.{_name}")
    except ModuleNotFoundError:
        continue
    if _name in COMMANDS:
        app.command(_name)(getattr(_module, _name))
    else:
        app.add_typer(_module.app, name=_name)


def main() -> None:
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
