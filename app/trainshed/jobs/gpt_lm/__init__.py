"""A GPT language model, trained on text."""
