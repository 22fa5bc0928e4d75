"""What a fitted, known or prior network can be asked."""
