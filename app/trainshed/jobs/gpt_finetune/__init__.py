"""A GPT, fine-tuned on a labelled table."""
