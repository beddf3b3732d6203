"""What the station's screen, the console and the reports share: a look, and error answers."""
