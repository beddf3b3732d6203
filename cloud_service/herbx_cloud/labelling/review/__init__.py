"""Which seeds an expert should label next, and what their labels say of the field."""
