"""DeepWalk and node2vec: skip-gram on random walks."""
