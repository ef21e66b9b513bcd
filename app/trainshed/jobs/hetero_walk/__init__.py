"""Vectors for typed graphs, from walks with restart."""
