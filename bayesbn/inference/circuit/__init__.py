"""Sums of products of cells: exact marginalisation, recorded once and replayed."""
