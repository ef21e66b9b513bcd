"""Cleora, from the file to the vectors, with the settings that suit BlogCatalog: OUT.npz EDGES."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pycleora

began = time.perf_counter()
with Path(sys.argv[2]).open() as lines:
    edges = (" ".join(line.split()) for line in lines)
    graph = pycleora.SparseMatrix.from_iterator(edges, "complex::reflexive::node", num_workers=2)
vectors = pycleora.embed(graph, feature_dim=128, num_iterations=40, num_workers=2)
np.savez(sys.argv[1], ids=graph.entity_ids, vectors=vectors)
print(json.dumps({"work_seconds": time.perf_counter() - began}))
