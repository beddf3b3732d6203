"""Keeps the gettext catalogue in step with the code: `make catalogue`."""
