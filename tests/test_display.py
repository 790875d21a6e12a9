from dataclasses import field

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

from overparam.display import Result, estimate, number, table


def test_numbers_round_across_a_power_of_ten():
    assert [number(x) for x in (0.99996, 999.96, -0.0, -np.inf)] == ["1.00", "1,000", "0", "−∞"]
    assert estimate(-0.0001, 0.05) == "0.000 ± 0.050"
    assert estimate(2.0, 0.0) == "2.00 ± 0"


def test_cells_of_every_kind():
    row = [np.int64(1200), np.float32(0.1), np.True_, None, "$|x|$", np.arange(10.0), (1, 2)]
    last = table([row], "abcdefg")._repr_markdown_().splitlines()[-1]
    assert last == r"| 1,200 | 0.100 | yes | – | $\|x\|$ | 10 values from 0 to 9.00 | 1, 2 |"


def test_ragged_tables_are_rejected():
    with pytest.raises(ValueError, match="longer"):
        table({"a": [1], "b": [1, 2]})
    with pytest.raises(ValueError, match="headers"):
        table([(1, 2)], ["a"])


def test_a_record_is_rounded_in_plain_text_too_and_hides_what_repr_hides():
    class Risk(Result):
        mean_risk: float
        draws: list = field(repr=False)

    shown, _ = DisplayFormatter().format(Risk(1 / 3, [1]))
    assert shown["text/plain"] == shown["text/markdown"]
    assert shown["text/plain"] == "| Risk | value |\n| --- | --- |\n| mean risk | 0.333 |"


def test_a_result_is_frozen_and_compares_by_value_unless_eq_is_false():
    class Risk(Result):
        total: float

    class Curve(Result, eq=False):
        total: float

    assert Risk(1.0) == Risk(1.0)
    assert Curve(1.0) != Curve(1.0)
    with pytest.raises(AttributeError):
        Risk(1.0).total = 2.0
