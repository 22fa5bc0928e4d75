"""What a user declares: the graph, each node's settings, and priors."""
