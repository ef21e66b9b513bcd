"""The portable functions, against `decimal`, and the source against any use of the others."""

import math
import re
from decimal import Decimal, localcontext

import numpy as np
import pytest

from support.commands import ROOT
from trainshed.data import portable

RANDOM = np.random.default_rng(0)
COUNT = 400


def spread(low, high):
    return RANDOM.uniform(low, high, COUNT)


def sine_and_cosine(x):
    """Doubling an angle needs no value of pi."""
    if abs(x) > 0.01:
        sine, cosine = sine_and_cosine(x / 2)
        return 2 * sine * cosine, cosine * cosine - sine * sine
    terms = [(-1) ** (n // 2) * x**n / math.factorial(n) for n in range(1, 20)]
    return sum(terms[::2]), 1 + sum(terms[1::2])


ANGLES = [
    spread(-4, 4),
    spread(0, 3e6),
    np.float32(np.pi / 2 * np.arange(COUNT)),
    spread(0, 1) ** 20,
]
CASES = {
    "exp": (Decimal.exp, [spread(-700, 700), spread(-1, 1), spread(0, 1) ** 20]),
    "log": (Decimal.ln, [np.exp(spread(-740, 700)), spread(0.5, 2), 1 + spread(-1, 1) ** 9]),
    "log1p": (lambda x: (1 + x).ln(), [spread(-1, 9), spread(-1e-9, 1e-9)]),
    "sin": (lambda x: sine_and_cosine(x)[0], ANGLES),
    "cos": (lambda x: sine_and_cosine(x)[1], ANGLES),
}


def worst_error(found, exact, *arguments):
    """In units of the last place. Correct rounding gives at most a half."""
    with localcontext(prec=60):
        return max(
            abs(Decimal(y) - exact(*map(Decimal, x))) / Decimal(math.ulp(y))
            for y, *x in zip(found.tolist(), *(x.tolist() for x in arguments), strict=True)
        )


@pytest.mark.parametrize("name", CASES)
def test_it_is_nearly_correctly_rounded(name):
    exact, x = CASES[name][0], np.concatenate(CASES[name][1])
    function = getattr(portable, name)
    assert worst_error(function(x), exact, x) < 0.52
    assert [function(one) for one in x[::97]] == function(x)[::97].tolist()


def test_so_is_a_power():
    bases = np.concatenate([spread(0, 1e6), spread(0.99, 1), spread(0.5, 2)])
    exponents = np.concatenate([spread(-2, 2), np.rint(spread(0, 7e4)), spread(-900, 900)])
    assert worst_error(portable.power(bases, exponents), pow, bases, exponents) < 0.52
    counts = [0, 1, 127, 128, 129, 10**6]
    assert [portable.whole_power(0.999, n) for n in counts] == [*portable.power(0.999, counts)]


def test_expm1_keeps_its_digits_near_zero():
    x = np.concatenate([spread(-40, 3), spread(-1, 1) ** 21])
    np.testing.assert_allclose(portable.expm1(x), np.expm1(x), rtol=3e-14)


def test_exact_and_special_values_are_numpys():
    x = np.array([0, 1, np.inf, np.nan, -np.inf, -1e300, 1e300])
    with np.errstate(all="ignore"):
        for name in ("exp", "expm1", "log", "log1p"):
            found, expected = getattr(portable, name)(x), getattr(np, name)(x)
            np.testing.assert_allclose(found, expected, rtol=3e-16, err_msg=name)
        bases, exponents = np.c_[[0, 1, 0.25, 4, 16, np.inf, np.nan]], [*x, 0.5, -0.5, 2, -1]
        np.testing.assert_array_equal(portable.power(bases, exponents), bases**exponents)
    assert (portable.log1p(-1), portable.cos(0), portable.cos(np.pi)) == (-np.inf, 1, -1)
    assert portable.exp(np.zeros((0, 3), np.float32)).shape == (0, 3)


def test_what_is_built_on_them():
    x = 40 * RANDOM.standard_normal((3000, 5), np.float32)
    exact = x.astype(float)
    np.testing.assert_allclose(portable.softplus(x), np.logaddexp(0, exact), rtol=1e-15)
    np.testing.assert_allclose(portable.sigmoid(x), np.exp(-np.logaddexp(0, -exact)), rtol=1e-13)
    expected = exact - np.logaddexp.reduce(exact, axis=1, keepdims=True)
    np.testing.assert_allclose(portable.log_softmax(x), expected, atol=1e-13)


FUNCTIONS = (
    r"\b(?<!tf\.)(?:np|math)\.(?:exp(?:2|m1)?|log(?:2|10|1p|addexp2?|space)?|pow(?:er)?|erfc?|cbrt"
    r"|a?(?:rc)?(?:sin|cos|tan)[h2]?|float_power|hypot|l?gamma|geomspace|interp|einsum|v?dot|inner"
    r"|cov|corrcoef|linalg\.(?!norm)\w+)\b|scipy\.(?:special|linalg|stats)\.[\w.]+"
)
DRAWS = r"(?:random|\))\.(?:standard_\w+|(?:log)?normal|uniform|exponential|gumbel|gamma|beta)\b"
POWERS = r"(?:(?<![\w.])(?!2\W|10+\W)[\w.]+|[])])(?:\*\*| \*\* )(?!2\b)[\w.(-]+"  # but exact ones
NOT_PORTABLE = re.compile("|".join([FUNCTIONS, DRAWS, POWERS]))
ONLY_SHOWN = {  # baselines, approximate searches, the twins, and what is exact
    "data/portable.py": {"ratio**n"},
    "engine/divergence.py": {"_GROWTH**3"},
    "jobs/common/text/labelled/answers.py": {"scipy.special.log_expit"},
    "kernels/host.py": {"random.standard_normal"},
    "nn/decoding/twin.py": {"np.exp"},
    "scoring/approximate.py": {"np.einsum"},
    "scoring/classes.py": {"scipy.special.log_softmax"},
    "scoring/ease.py": {"scipy.linalg.cholesky", "scipy.linalg.lapack.spotri"},
    "scoring/logistic.py": {"np.exp", "scipy.special.log_softmax"},
}


def test_nothing_that_reaches_the_bytes_uses_the_c_librarys_functions():
    package, found = ROOT / "app/trainshed", {}
    for path in package.rglob("*.py"):
        if used := set(NOT_PORTABLE.findall(path.read_text())):
            found[str(path.relative_to(package))] = used
    assert found == ONLY_SHOWN, "use data/portable.py"
