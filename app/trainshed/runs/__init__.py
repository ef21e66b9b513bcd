"""The run folder: record, checkpoints, live control, metrics and lock."""
