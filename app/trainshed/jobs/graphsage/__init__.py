"""GraphSAGE: node classes or vectors from sampled neighbourhoods, for unseen nodes too."""
