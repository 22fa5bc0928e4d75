"""The coordinates of a partially pooled node, for any number and kind of grouping columns."""
