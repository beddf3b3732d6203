"""Zip files with members changed, to spoil bundles with."""

import io
import zipfile


def members_of(zipped):
    archive = zipfile.ZipFile(io.BytesIO(zipped))
    return {name: archive.read(name) for name in archive.namelist()}


def repacked(zipped, changes):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, member in (members_of(zipped) | changes).items():
            archive.writestr(name, member)
    return content.getvalue()
