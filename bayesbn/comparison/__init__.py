"""Comparing fits: LOO and WAIC, cross-validation, and stacking."""
