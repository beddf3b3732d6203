"""Reading from and writing to a terminal, for the commands and the demo."""
