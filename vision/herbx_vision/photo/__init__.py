"""From a file to pixels that can be trusted, and the specimens cut out of them."""
