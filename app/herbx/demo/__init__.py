"""The whole loop on one machine, driven through the commands and the API that users have."""
