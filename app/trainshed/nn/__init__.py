"""Layers that jobs share. Each is a pure function of its parameters, with no state of its own."""
