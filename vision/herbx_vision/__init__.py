"""From a photo to specimens, verdicts and a lot's result. No torch and no network."""

import os

# ONNX Runtime reads this when it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
