"""The labelled pool: what people say of seeds, and the snapshots that models learn from."""
