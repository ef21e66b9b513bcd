"""Readers, tokenizers, the graph structure, samplers and splits. None imports TensorFlow."""
