"""Other programs' weights, vectors and records, in and out."""
