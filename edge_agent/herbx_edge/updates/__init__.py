"""How signed models reach the station, and which of them serves."""
