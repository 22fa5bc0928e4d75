"""Nodes that describe the levels of a grouping column, and so count once in each."""
