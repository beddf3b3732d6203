"""From a setting to the object store that it names."""

from pathlib import Path

from herbx_store.objects import FolderObjects, Objects


def open_objects(location: str, s3_endpoint: str | None = None) -> Objects:
    """`location` is a folder or `s3://BUCKET[/PREFIX]`."""
    if location.startswith("s3://"):
        from herbx_store.s3 import S3Objects  # boto3 takes half a second to import.

        return S3Objects(location, s3_endpoint)
    return FolderObjects(Path(location))
