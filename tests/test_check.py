import numpy as np
import pytest
import sympy as sp
import torch

from overparam import check

x = sp.Symbol("x")


def test_true_claims_pass():
    assert check.close("", [1, np.inf], [1 + 1e-6, np.inf])
    assert check.close("", torch.ones(2, requires_grad=True), sp.Integer(1))
    assert check.agrees("", [1.4, 0.6], 1, 0.05, slack=0.21)
    assert check.ordered("", 0, [1, 2], np.inf)
    assert check.ordered("", 1, 1, strict=False)
    assert check.equal("", sp.expand((x + 1) ** 2 - x**2 - 2 * x), 1)
    assert check.equal("", np.arange(2), [0, 1])
    assert check.holds("", sp.exp(1).is_positive)


@pytest.mark.parametrize(
    ("kind", "values", "options", "words"),
    [
        ("close", (2.5, 2), {"rtol": 0.1, "atol": 0}, "Found 2.5 and expected 2. .* is 0.2"),
        ("close", ([1, 5, 7], 1), {}, r"Found 5 .* entry \[1\]; 2 of 3 entries fail"),
        ("close", (np.nan, np.nan), {}, "Found nan"),
        ("agrees", (2, 1, 0.1), {"slack": 0.5}, "is 0.9: 4 standard errors of 0.1, plus 0.5"),
        ("agrees", (2, 1, np.inf), {}, "the tolerance is inf"),
        ("ordered", (1, 3, 2), {}, r"3 < 2 \(values 2 and 3\), with no tolerance"),
        ("ordered", (1, 1), {}, "1 < 1"),
        ("ordered", (np.nan, 1), {"strict": False}, "nan ≤ 1"),
        ("equal", (x + 1, 0), {}, r"Found x \+ 1, not 0"),
        ("equal", (np.arange(2), [0, 2]), {}, r"Found 1, not 2.* entry \[1\]"),
        ("holds", (x.is_positive,), {}, "Found None"),
    ],
)
@pytest.mark.parametrize("book", [True, False])
def test_a_false_claim_gives_its_words_values_and_scope(kind, values, options, words, book):
    with pytest.raises(AssertionError, match=words) as failure:
        getattr(check, kind)("the claim", *values, **options, book=book)
    assert "the claim" in str(failure.value)
    assert ("only for the book's settings" in str(failure.value)) == book


def test_a_check_that_could_not_fail_is_rejected():
    with pytest.raises(ValueError, match="nothing to compare"):
        check.close("", [], 1)
    with pytest.raises(ValueError, match="two values or more"):
        check.ordered("", [2, 1])
