"""Real parts and sample data that several test folders share."""
