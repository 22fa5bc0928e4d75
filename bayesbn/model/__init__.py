"""The one description of a model, which everything else reads."""
