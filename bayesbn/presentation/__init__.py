"""Plots, the report and the command line."""
