"""The graph structure, its readers and its samplers."""
