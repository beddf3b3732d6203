"""What MLflow calls a model. Unlike `tracking`, this takes no time to import."""

import re
from urllib.parse import quote


def mlflow_name(name: str) -> str:
    """A model's name, with the characters that MLflow forbids percent-encoded."""
    return re.sub(r"[%/:]|^[.\s]", lambda found: quote(found[0], "").replace(".", "%2E"), name)
