"""Scores, and the cheap baselines that they are shown beside."""
