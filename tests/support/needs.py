"""Optional parts: a test skips with a reason when its part is absent, which fails in CI.

The real photographs are the exception, since the repository cannot hold them.
"""

import os
import shutil
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).parents[3] / "shared" / "data"


class NoRealPhotos(pytest.skip.Exception):
    """A skip that CI allows."""


def program(name):
    """The path of an installed program. Debian keeps servers off an ordinary user's PATH."""
    servers = ["/usr/sbin", *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin")))]
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *servers]))
    if found is None:
        pytest.skip(f"{name} is not installed")
    return Path(found)


def photos(folder):
    """A folder of the real photographs, which are kept beside the checkout."""
    if not (SHARED_DATA / folder).exists():
        raise NoRealPhotos(f"no real photographs at {SHARED_DATA / folder}")
    return SHARED_DATA / folder
