"""From a frame to verdicts that are stored in their lot."""
