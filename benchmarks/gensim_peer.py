"""Times gensim's skip-gram on a file of walks, in the peers' environment: WALKS WINDOW OUT."""

import sys
import time

import numpy as np
from gensim.models import Word2Vec

walks, window, out = sys.argv[1:]
model = Word2Vec(vector_size=128, window=int(window), min_count=0, sg=1, negative=5, workers=2)
model.build_vocab(corpus_file=walks)
began = time.perf_counter()
model.train(corpus_file=walks, total_words=model.corpus_total_words, epochs=1)
print(time.perf_counter() - began)
np.save(out, model.wv[[str(row) for row in range(len(model.wv))]])
