"""Host arithmetic that gives the same bytes on any processor.

The C library's `pow`, `exp`, `log`, `sin` and `cos` differ between versions and processors, as do
NumPy's, and BLAS adds in an order that follows the processor. Whatever reaches a batch, an export
or a selecting score uses these instead. They take only steps that IEEE 754 defines exactly, one
NumPy call each, so no compiler can fuse them. Results are float64.
"""

import functools
from collections.abc import Callable, Iterable
from decimal import Context, Decimal, localcontext
from typing import Any

import numpy as np

from trainshed.contract import Array

Pair = tuple[Any, Any]  # a float64, and a far smaller one that holds what it had to round off
_STEPS = 128  # of a table, in each doubling or half turn
_BLOCK = 4096  # values at a time, so that the temporaries stay in the cache
_DIGITS = Context(prec=45)
_PI = Decimal("3.14159265358979323846264338327950288419716939938")
_LN2 = _DIGITS.ln(2)


def _elementwise(function: Callable[..., Any]) -> Callable[..., Array]:
    @functools.wraps(function)
    def in_blocks(*arguments: Array | float) -> Any:
        arrays = np.broadcast_arrays(*arguments)
        result = np.empty(arrays[0].shape)
        with np.errstate(all="ignore"):
            if not result.ndim:
                return np.float64(function(*map(np.float64, arrays)))
            flat = [array.reshape(-1) for array in arrays]
            for own in (slice(n, n + _BLOCK) for n in range(0, result.size, _BLOCK)):
                result.reshape(-1)[own] = function(*(x[own].astype(np.float64) for x in flat))
        return result

    return in_blocks


@_elementwise
def exp(x: Any) -> Any:
    high, low, doublings = _exp(x, 0.0)
    return np.ldexp(high + low, doublings)


@_elementwise
def expm1(x: Any) -> Any:
    high, low, doublings = _exp(x, 0.0)
    return np.where(x < -50, -1, np.ldexp(high - np.ldexp(1.0, -doublings) + low, doublings))


@_elementwise
def log(x: Any) -> Any:
    return _log(x)[0]


@_elementwise
def log1p(x: Any) -> Any:
    rounded, rest = _sum(1.0, x)
    high, low = _log(rounded)
    return np.where(np.isfinite(high), high + (low + rest / rounded), high)


@_elementwise
def power(base: Any, exponent: Any) -> Any:
    """For a `base` that is not negative."""
    high, low = _log(base)
    product, rest = _product(high, exponent)
    rest = np.where(np.isfinite(rest) & (abs(product) < 800), rest + low * exponent, 0)
    high, low, doublings = _exp(np.where((exponent == 0) | (base == 1), 0, product), rest)
    return np.ldexp(high + low, doublings)


def whole_power(base: float, exponent: int) -> float:
    """As `power`, and quick enough to ask at every step."""
    return _whole_powers(base, exponent // _STEPS)[exponent % _STEPS]


@functools.lru_cache(64)
def _whole_powers(base: float, page: int) -> list[float]:
    return list(power(base, page * _STEPS + np.arange(_STEPS)).tolist())


@_elementwise
def sin(x: Any) -> Any:
    """Like `cos`, it loses digits past three million, and within 1e-9 of a root other than 0."""
    return _sine(x, 0)


@_elementwise
def cos(x: Any) -> Any:
    return _sine(x, _STEPS // 2)


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + exp(-x)))


def softplus(x: Array) -> Array:
    return np.asarray(np.maximum(x, 0) + log1p(exp(-abs(x))))


def log_softmax(logits: Array) -> Array:
    shifted = np.subtract(logits, logits.max(axis=-1, keepdims=True), dtype=np.float64)
    return np.asarray(shifted - log(exp(shifted).sum(axis=-1, keepdims=True)))


def dot_products(left: Array, right: Array) -> Array:
    """`left @ right.T`, of rows rounded to so few bits that no sum in float64 needs rounding."""
    bits = (53 - left.shape[1].bit_length()) // 2

    def rounded(rows: Array) -> Array:
        shift = bits - np.frexp(np.abs(rows).max(axis=1, keepdims=True))[1]
        return np.asarray(np.ldexp(np.rint(np.ldexp(rows.astype(np.float64), shift)), -shift))

    return np.asarray(rounded(left) @ rounded(right).T)


def solve(matrix: Array, right: Array) -> Array:
    """For a positive definite `matrix`, which needs no pivots. Both sides have two axes."""
    both = np.hstack([matrix, right], dtype=np.float64)
    for n in range(len(matrix)):
        pivot = both[n, n:] / both[n, n]
        both[:, n:] -= np.outer(both[:, n], pivot)
        both[n, n:] = pivot
    return both[:, len(matrix) :]


# Each function below looks up a nearby point in a table, and covers the rest by Taylor's series.


def _exp(x: Any, rest: Any) -> tuple[Any, Any, Any]:
    """exp(x + rest) is the sum of the first two results, times 2 to the third."""
    (step, step_low), table = _exp_table()
    x = np.minimum(np.maximum(x, -800), 800)
    steps = np.rint(x * (1 / step))
    r = (x - steps * step) + (rest - steps * step_low)
    whole = steps.astype(np.int32)  # which is anything for a NaN, and harmless
    high, low = table.take(whole % _STEPS, axis=1)
    series = r + r * r * _polynomial(r, 1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2)
    return high, low + high * series, whole // _STEPS


def _log(x: Any) -> Pair:
    (ln2, ln2_low), table = _log_table()
    is_usual = (x > 0) & (x < np.inf)
    mantissa, doublings = np.frexp(np.where(is_usual, x, 1))
    is_low = mantissa < 0.75  # so that nothing cancels just above 1
    mantissa, doublings = np.ldexp(mantissa, is_low), doublings - is_low
    steps = np.rint(mantissa * _STEPS)
    near = steps / _STEPS
    known, known_low = table.take(steps.astype(np.int32) - _STEPS * 3 // 4, axis=1)
    r = (mantissa - near) / near
    short = _halves(r)[0]  # whose products below are exact
    short_low = (mantissa - near - short * near) / near
    high, first = _sum(doublings * ln2 + known, short)
    high, second = _sum(high, -0.5 * short * short)
    series = r * r * r * _polynomial(r, -1 / 10, 1 / 9, -1 / 8, 1 / 7, -1 / 6, 1 / 5, -1 / 4, 1 / 3)
    small = series - short_low * (short + r) / 2 + short_low
    high, low = _sum(high, (first + second) + (doublings * ln2_low + known_low) + small)
    return np.where(is_usual, high, np.where(x == 0, -np.inf, np.where(x > 0, x, np.nan))), low


def _sine(x: Any, shift: int) -> Any:
    """Of `x` plus so many steps of the table."""
    (step, step_low, step_lower), table = _sine_table()
    steps = np.rint(x * (1 / (step + step_low)))
    r, rest = _sum(x - steps * step, -steps * step_low)
    r, rest = _sum(r, rest - steps * step_lower)
    place = (steps % (2 * _STEPS)).astype(np.int32) + shift
    sine, sine_low = table.take(place % (2 * _STEPS), axis=1)
    cosine, cosine_low = table.take((place + _STEPS // 2) % (2 * _STEPS), axis=1)
    slope, slope_low = _product(cosine, r)
    high, low = _sum(sine, slope)
    even = r * r * _polynomial(r * r, 1 / 40320, -1 / 720, 1 / 24, -1 / 2)
    odd = r * r * r * _polynomial(r * r, -1 / 5040, 1 / 120, -1 / 6)
    low += sine_low + slope_low + cosine_low * r + cosine * (rest + odd) + sine * (even - r * rest)
    return high + low


@functools.cache
def _exp_table() -> tuple[list[float], Array]:
    with localcontext(_DIGITS):
        ratio = (_LN2 / _STEPS).exp()
        return _parts(_LN2 / _STEPS, 40), _table(ratio**n for n in range(_STEPS))


@functools.cache
def _log_table() -> tuple[list[float], Array]:
    with localcontext(_DIGITS):
        steps = range(_STEPS * 3 // 4, _STEPS * 3 // 2 + 1)
        return _parts(_LN2, 40), _table(((Decimal(n) / _STEPS).ln() for n in steps), 40)


@functools.cache
def _sine_table() -> tuple[list[float], Array]:
    with localcontext(_DIGITS):
        cosine = Decimal(-1)
        for _ in range(_STEPS.bit_length() - 1):  # halves a half turn, down to one step
            cosine = ((1 + cosine) / 2).sqrt()
        sines = [Decimal(0), (1 - cosine * cosine).sqrt()]
        while len(sines) < _STEPS:
            sines.append(2 * cosine * sines[-1] - sines[-2])
        return _parts(_PI / _STEPS, 31, 57), _table([*sines, *(-sine for sine in sines)])


def _table(values: Iterable[Decimal], *places: int) -> Array:
    return np.array([_parts(value, *places) for value in values]).T.copy()


def _parts(value: Decimal, *places: int) -> list[float]:
    """Floats that add up to `value`. All but the last end at these binary places, if any."""
    first = round(value * (1 << places[0])) / (1 << places[0]) if places else float(value)
    rest = value - Decimal(first)
    return [first, *(_parts(rest, *places[1:]) if places[1:] else [float(rest)])]


def _polynomial(x: Any, highest: float, *others: float) -> Any:
    return functools.reduce(lambda value, coefficient: value * x + coefficient, others, highest)


def _sum(a: Any, b: Any) -> Pair:
    """Exact (Knuth)."""
    total = a + b
    of_b = total - a
    return total, (a - (total - of_b)) + (b - of_b)


def _product(a: Any, b: Any) -> Pair:
    """Exact (Dekker)."""
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Any) -> Pair:
    """Of 26 bits each."""
    scaled = x * (2**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high
