"""Rendered seeds and simulated cameras. Nothing trained on them knows a real seed."""
