"""The baseline for labelled text: TF-IDF of 1- and 2-grams, and logistic regression."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import GridSearchCV

Examples = list[tuple[list[str], int]]  # one text, a pair, or a story and its two endings


def scores(train: Examples, test: Examples, *, chinese: bool = False) -> dict[str, float]:
    """C is chosen by 3-fold validation. The Chinese data has characters, and a rare class."""
    words = TfidfVectorizer(
        analyzer="char" if chinese else "word", ngram_range=(1, 2), sublinear_tf=True
    ).fit(text for texts, _ in train for text in texts)

    def features(examples: Examples) -> Any:
        columns = zip(*(texts for texts, _ in examples), strict=True)
        match [words.transform(column) for column in columns]:
            case [a, b]:
                return scipy.sparse.hstack([abs(a - b), a.multiply(b), a.multiply(b).sum(axis=1)])
            case [story, a, b]:
                return scipy.sparse.hstack([b - a, story.multiply(b - a).sum(axis=1)])
            case [text]:
                return text

    model = LogisticRegression(solver="liblinear", class_weight="balanced" if chinese else None)
    search = GridSearchCV(model, {"C": [0.1, 1, 10, 100]}, scoring="f1" if chinese else None, cv=3)
    search.fit(features(train), [label for _, label in train])
    truth, said = np.array([label for _, label in test]), search.predict(features(test))
    return {"tfidf_accuracy": accuracy_score(truth, said), "tfidf_f1": f1_score(truth, said)}
