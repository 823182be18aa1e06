"""Finite sets of points that stand for a prior on a domain."""
