"""The command line, called in this process."""

from typer.testing import CliRunner

from herbx.cli.main import app


def herbx(*words, **options):
    """What a command that must succeed printed. A refusal is raised."""
    result = CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False, **options)
    assert result.exit_code == 0, result.output
    return result.stdout
