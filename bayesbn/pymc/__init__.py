"""A program as a PyMC model."""
