"""The probability of whole sequences, and what it says of their missing values."""
