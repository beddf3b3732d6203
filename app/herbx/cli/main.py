"""The `herbx` command. An expected failure ends in one line on standard error and status 1.

With `--json`, its code and values are on standard output too.
"""

import atexit
import gc
import io
import sys
from importlib import import_module

import typer

from herbx.terminal.streams import print_error, print_failure_json
from herbx_base.errors import HerbxError, RefusedError, from_os_error

# fmt: off
_MODULES_BY_EXTRA = {
    "edge": {
        "PIL", "cryptography", "cv2", "fastapi", "filelock", "httpx2", "jinja2", "numpy",
        "onnxruntime", "paho", "prometheus_client", "pydantic_settings", "securesystemslib",
        "simplejpeg", "tuf", "uvicorn",
    },
    "cloud": {
        "alembic", "amqtt", "argon2", "boto3", "botocore", "dask", "distributed", "matplotlib",
        "huggingface_hub", "mlflow", "onnx", "psycopg", "sklearn", "sqlalchemy",
        "threadpoolctl", "timm", "torch",
    },
}
# fmt: on

_COMMANDS = {
    "demo": "demo",
    "up": "up",
    "train": "cloud.train",
    "locate": "photos.locate",
    "inspect": "photos.inspect",
    "evaluate": "photos.evaluate",
    "audit": "photos.evaluate",
    "study": "cloud.study",
    "bench": "station.bench",
    "verify": "quality.verify",
}
"""The module of `herbx.cli` that has the function of that name."""
_GROUPS = {
    "cloud": "cloud.service",
    "account": "cloud.account",
    "device": "cloud.device",
    "fleet": "cloud.fleet",
    "pool": "cloud.pool",
    "model": "cloud.model",
    "rollout": "cloud.rollout",
    "site": "cloud.site",
    "notice": "cloud.notice",
    "agent": "station.agent",
    "lot": "station.lot",
    "spec": "quality.spec",
}
"""The module whose `app` it is."""


def _app_for(word: str | None) -> typer.Typer:
    """With that command alone, if it is one, since loading all costs a tenth of a second."""
    app = typer.Typer(
        help="Herb-X tells an inspector whether a lot of a herb is what its label claims.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        callback=lambda: None,  # Or a lone command would not be called by its name.
    )
    modules = _COMMANDS | _GROUPS
    for name in [word] if word and word in modules else modules:
        module = import_module(f"herbx.cli.{modules[name]}")
        if name in _GROUPS:
            app.add_typer(module.app, name=name)
        else:
            app.command()(getattr(module, name))
    return app


def __getattr__(name: str) -> typer.Typer:
    """`app` has every command."""
    if name != "app":
        raise AttributeError(name)
    return _app_for(None)


def main() -> None:
    gc.set_threshold(*gc.get_threshold()[:2], 100)  # Full collections would slow every import.
    atexit.register(_skip_last_collections)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A file's name need not be UTF-8.
    try:
        _app_for(next(iter(sys.argv[1:]), None))(prog_name="herbx")
    except HerbxError as error:
        _fail(error)
    except OSError as error:
        _fail(from_os_error(error))
    except SystemExit as ending:  # Typer has shown the usage, and ends from inside its handler.
        if "--json" in sys.argv and (cause := getattr(ending.__context__, "format_message", None)):
            print_failure_json(RefusedError("bad-usage", cause=cause()))
        raise
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        for extra, modules in _MODULES_BY_EXTRA.items():
            if module in modules:
                _fail(RefusedError("extra-missing", module=module, extra=extra))
        raise


def _skip_last_collections() -> None:
    """They take a quarter of a short command's time. Torch needs them, or it reports leaks."""
    if "torch" not in sys.modules:
        gc.freeze()


def _fail(error: HerbxError) -> None:
    print_error(error)
    if "--json" in sys.argv:
        print_failure_json(error)
    sys.exit(1)
