"""From pieces to a library: cached features, a head, and a reference for each class."""
