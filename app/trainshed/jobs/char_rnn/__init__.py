"""A recurrent language model of characters."""
