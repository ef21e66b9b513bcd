"""Lower-cased sacreBLEU, against all the references of each source."""

import itertools
from collections.abc import Sequence


def is_spaced(texts: Sequence[str]) -> bool:
    """Whether most of the texts have spaces between their words."""
    return 2 * sum(" " in text for text in texts) > len(texts)


def bleu(outputs: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """From 0 to 100. References written without spaces are compared by character."""
    from sacrebleu.metrics.bleu import BLEU  # slow to import

    unit = "13a" if is_spaced([texts[0] for texts in references]) else "char"
    columns = list(itertools.zip_longest(*references))
    metric = BLEU(lowercase=True, tokenize=unit, force=True)
    return float(metric.corpus_score(outputs, columns).score)
