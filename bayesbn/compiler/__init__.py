"""From a network and data to a density: as a PyMC model, and as a kernel for NUTS."""
