"""Integrating out the unknown numbers in which the likelihood is Gaussian."""
