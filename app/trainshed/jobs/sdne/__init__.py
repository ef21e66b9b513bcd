"""Structural deep network embedding (Wang, Cui and Zhu): an auto-encoder of adjacency rows."""
