"""Fitting a network, and the fit that results."""
