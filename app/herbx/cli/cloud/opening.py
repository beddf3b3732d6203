"""How a command gets the cloud that lives in this home."""

from pathlib import Path
from typing import TYPE_CHECKING

from herbx.home import home
from herbx.terminal.streams import stderr
from herbx_base.errors import RefusedError
from herbx_base.translation import terminal_language

if TYPE_CHECKING:
    from herbx_cloud.cloud import Cloud


def open_cloud(*labelled: Path) -> "Cloud":
    """A home without one gets a cloud, unless a folder of `labelled` photos is refused."""
    from herbx_cloud.cloud import Cloud

    if labelled and not _has_cloud():
        from herbx_vision.evaluate.labelled_folders import LabelledFolder

        for folder in labelled:
            LabelledFolder.read(folder)
    return Cloud.open(home())


def existing_cloud() -> "Cloud":
    """Under the wrong user or home, a new and empty cloud would pass for the real one."""
    if not _has_cloud():
        raise RefusedError("cloud-not-found", home=home())
    return open_cloud()


def cloud_for_releases() -> "Cloud":
    """Whoever works on releases is told when their signatures are about to expire."""
    cloud = existing_cloud()
    if warning := cloud.registry.expiry_warning():
        stderr.print(f"herbx: warning: {warning.line(terminal_language())}")
    return cloud


def _has_cloud() -> bool:
    return (home() / "cloud").is_dir()
