"""The networks that recipes are made of."""
