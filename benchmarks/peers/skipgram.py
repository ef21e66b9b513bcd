"""Node vectors by gensim, with two workers: OUT.npz numpy|pecanpy WALKS LENGTH EDGES...

With several files of edges, each file's second column is a type of node of its own.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import scipy.sparse
from gensim.models import Word2Vec

out, walker, walks, length, *paths = sys.argv[1:]
corpus = Path(out).with_suffix(".txt")


def uniform_walks() -> None:
    parts = [np.loadtxt(path, np.int64) for path in paths]
    for number, part in enumerate(parts if len(parts) > 1 else []):
        part[:, 1] += 1 + max([part[:, 0].max(), *(earlier.max() for earlier in parts[:number])])
    ends = np.concatenate([*parts, *(part[:, ::-1] for part in parts)]).T
    graph, random = scipy.sparse.csr_array((np.ones(ends.shape[1]), ends)), np.random.default_rng(0)
    degrees = np.diff(graph.indptr)
    steps = [random.permutation(np.tile(np.flatnonzero(degrees), int(walks)))]
    while len(steps) < int(length):
        steps.append(graph.indices[graph.indptr[steps[-1]] + random.integers(degrees[steps[-1]])])
    np.savetxt(corpus, np.stack(steps, 1), "%d")


def node2vec_walks() -> None:
    from pecanpy.pecanpy import SparseOTF  # the mode that PecanPy advises for this graph

    graph = SparseOTF(p=0.25, q=0.25, workers=2, random_state=0)
    graph.read_edg(paths[0], weighted=False, directed=False, delimiter=None)
    found = graph.simulate_walks(int(walks), int(length) - 1)  # it counts hops
    corpus.write_text("".join(" ".join(walk) + "\n" for walk in found))


{"numpy": uniform_walks, "pecanpy": node2vec_walks}[walker]()
model = Word2Vec(vector_size=128, window=10, min_count=0, sg=1, negative=5, workers=2)
model.build_vocab(corpus_file=str(corpus))
began = time.perf_counter()
model.train(corpus_file=str(corpus), total_words=model.corpus_total_words, epochs=1)
seconds = time.perf_counter() - began
np.savez(out, ids=model.wv.index_to_key, vectors=model.wv.vectors)
print(json.dumps({"rate": model.corpus_count / seconds, "training_seconds": seconds}))
