"""Cone programs: compiled from cvxpy, rescaled, solved, and polished to rounding."""
