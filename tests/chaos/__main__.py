"""Start the campaign in a mount namespace of its own, so that its volumes cannot outlive it."""

import os
import sys

as_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
campaign = [sys.executable, "-m", "tests.chaos.campaign", *sys.argv[1:]]
os.environ |= {
    "OMP_NUM_THREADS": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "ORT_DISABLE_TELEMETRY": "1",
}
os.execvp("unshare", ["unshare", "--mount", *as_user, *campaign])
