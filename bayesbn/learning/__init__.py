"""Learning a model from data: interaction orders, structure and arc probabilities."""
