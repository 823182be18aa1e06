"""Data intake, labels, and every pass over the rows."""
