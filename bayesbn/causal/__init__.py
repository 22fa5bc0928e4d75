"""What a graph says of causes, and the networks and averages that effects are computed from."""
