"""The families that come with the package, one to a module."""
