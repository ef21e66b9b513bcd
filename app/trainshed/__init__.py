"""Repeatable TensorFlow training for language models and graph embeddings."""

__version__ = "0.1.0"
