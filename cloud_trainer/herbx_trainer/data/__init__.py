"""From a snapshot to the batches that a network is shown."""
