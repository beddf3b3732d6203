"""The lots that stations have sent, and their reports."""
