"""Model cards: each export folder's README.md says how it was made, and holds enough to repeat it.

A card is a function of the run's identity and the folder's files. It says nothing of paths, times
or restarts, so it has the same bytes wherever the run does.
"""
