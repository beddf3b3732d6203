"""A bundle, the backends that run it, and the verdicts and explanations that come out."""
