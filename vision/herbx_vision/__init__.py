"""From a photo to specimens and their verdicts. No torch and no network."""

import os

# ONNX Runtime reads this when it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
