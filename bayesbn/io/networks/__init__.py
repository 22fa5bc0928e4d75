"""The files in which other programs keep a discrete network and its tables."""
