"""A bundle against labelled photos: its scores, and whether it earned them."""
