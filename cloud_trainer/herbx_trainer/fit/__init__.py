"""Learning the weights, and then the thresholds."""
