"""The algorithms: their settings, their rules and their state."""
