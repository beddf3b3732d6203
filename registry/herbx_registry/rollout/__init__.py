"""Which station should run which version, and when to stop. No I/O."""
