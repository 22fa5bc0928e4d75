"""A program's log-density and gradient, compiled, and NUTS on it."""
