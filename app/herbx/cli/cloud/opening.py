"""How a command gets the cloud that lives in this home."""

from typing import TYPE_CHECKING

from herbx.home import home
from herbx.terminal.streams import stderr
from herbx_base.errors import RefusedError
from herbx_base.translation import terminal_language

if TYPE_CHECKING:
    from herbx_cloud.cloud import Cloud


def open_cloud() -> "Cloud":
    from herbx_cloud.cloud import Cloud

    return Cloud.open(home())


def existing_cloud() -> "Cloud":
    """Under the wrong user or home, a new and empty cloud would pass for the real one."""
    if not (home() / "cloud").is_dir():
        raise RefusedError("cloud-not-found", home=home())
    return open_cloud()


def cloud_for_releases() -> "Cloud":
    """Whoever works on releases is told when their signatures are about to expire."""
    cloud = existing_cloud()
    if warning := cloud.registry.expiry_warning():
        stderr.print(f"herbx: warning: {warning.line(terminal_language())}")
    return cloud
