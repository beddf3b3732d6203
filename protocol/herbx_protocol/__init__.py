"""The shapes that stations and the cloud exchange and store. No I/O."""
