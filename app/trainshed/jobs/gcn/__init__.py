"""Graph convolutional networks (Kipf and Welling), supervised or as a graph auto-encoder."""
