"""What is known of each node: its id, labels, features and part of a split."""
