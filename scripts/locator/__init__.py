"""Renders trays and trains the locator's two networks on them. No photograph is used."""
