"""The compiled loops that take the steps, and the projections inside them."""
