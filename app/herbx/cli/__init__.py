"""One module for each command or group. Heavy imports wait until a command runs."""
