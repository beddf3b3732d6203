"""Where the specimens are: two small networks, trained by `scripts/locator`."""
