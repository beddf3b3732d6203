"""The production stack under seeded faults. See docs/chaos.md."""
