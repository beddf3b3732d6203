"""The two steps of `herbx_vision.locate`, each a small network trained by `scripts/locator`."""
