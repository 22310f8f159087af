"""Changes to a stored dataset other than new rows, and checks of it."""
