"""The terms of a regression: each gives its columns, its labels and its prior."""
