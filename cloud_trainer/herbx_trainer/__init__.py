"""From a snapshot of labelled seeds to a calibrated, scored bundle."""

import os

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Threads that spin while they wait starve a second training, or a station, on the same cores.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# cuBLAS repeats its results only with a fixed workspace, and reads this when it starts.
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
