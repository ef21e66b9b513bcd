"""ChatLearner's two rules, which set each epoch's rate by the last one's training perplexity."""

FIRST_RATE = 8e-4  # another --lr scales all the rates below
_TABLE = {
    1.48: 9.6e-5,
    1.64: 1e-4,
    2.0: 1.2e-4,
    2.4: 1.6e-4,
    3.2: 2e-4,
    4.8: 2.4e-4,
    8: 3.2e-4,
    16: 4e-4,
    32: 6e-4,
}


def table_rate(perplexity: float) -> float:
    return next((rate for most, rate in _TABLE.items() if perplexity <= most), FIRST_RATE)


def decayed_rate(perplexity: float, last_rate: float, progress: float) -> float:
    """ChatLearner's last two drops, after 50 and 55 of 60 epochs, go by the run's `progress`."""
    if progress >= 50 / 60:
        return 9.6e-5 if progress >= 55 / 60 else 1e-4
    bounds = (
        (1e-4, 4e-4) if perplexity <= 16 else (4e-4, 6e-4) if perplexity <= 32 else (6e-4, 8e-4)
    )
    return min(max(round(0.96 * last_rate, 6), bounds[0]), bounds[1])
