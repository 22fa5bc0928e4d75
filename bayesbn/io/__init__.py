"""Fit files, and the network files of other programs."""
