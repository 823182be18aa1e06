"""The audit of a fit and its folds. `argument.py` runs the checks of the other files."""
