"""Corpora, tokenizers and pairs of sentences."""
