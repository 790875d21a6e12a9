"""Tables and result records that display as Markdown in a notebook.

Numbers are rounded in the plain-text form too, so stored outputs reproduce on other machines.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, dataclass_transform

import numpy as np

SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def number(value: float, digits: int = 3) -> str:
    """Format a number to `digits` significant figures, with an exponent only where it is needed.

    >>> [number(x) for x in (0.5, -1234.5, 2.5e-7, float("inf"))]
    ['0.500', '−1,230', '2.50×10⁻⁷', '∞']
    """
    if value == 0 or not math.isfinite(value):
        return f"{value + 0.0:g}".replace("inf", "∞").replace("-", "−")
    mantissa, power = f"{value:.{digits - 1}e}".split("e")
    exponent = int(power)
    if -4 <= exponent < 6:
        text = f"{float(f'{mantissa}e{power}'):,.{max(digits - 1 - exponent, 0)}f}"
    else:
        text = f"{mantissa}×10{str(exponent).translate(SUPERSCRIPTS)}"
    return text.replace("-", "−")


def estimate(mean: float, error: float) -> str:
    """Format a mean and its standard error, both rounded where the error has two figures.

    >>> estimate(1.23456, 0.0321)
    '1.235 ± 0.032'
    """
    if not (math.isfinite(mean) and 0 < error < math.inf):
        return f"{number(mean)} ± {number(error, 2)}"
    decimals = max(1 - math.floor(math.log10(error)), 0)
    return f"{mean:z,.{decimals}f} ± {error:,.{decimals}f}".replace("-", "−")


def _format_cell(value: Any, digits: int) -> str:
    if hasattr(value, "detach"):  # a tensor
        value = value.tolist()
    if isinstance(value, np.ndarray | list | tuple):
        array = np.asarray(value)
        if array.size > 6 and array.dtype.kind in "iuf":
            low, high = (_format_cell(end, digits) for end in (array.min(), array.max()))
            return f"{'×'.join(map(str, array.shape))} values from {low} to {high}"
        return ", ".join(_format_cell(item, digits) for item in array.flat)
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}".replace("-", "−")
    if isinstance(value, float | np.floating):
        return number(float(value), digits)
    if isinstance(value, Result):
        return "; ".join(f"{key} {_format_cell(item, digits)}" for key, item in value._list_rows())
    return "–" if value is None else str(value).replace("|", r"\|")


@dataclass(frozen=True, repr=False)
class Table:
    """Headers and rows of text, as `table` makes them."""

    headers: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]

    def _repr_markdown_(self) -> str:
        lines = [self.headers, ("---",) * len(self.headers), *self.rows]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    __repr__ = _repr_markdown_


def table(
    data: Mapping[str, Iterable[Any]] | Iterable[Iterable[Any]],
    headers: Sequence[str] | None = None,
    *,
    digits: int = 3,
) -> Table:
    """Make a Markdown table from a dict of columns, or from rows and their `headers`.

    Floats are rounded to `digits` significant figures. Text, with any `$maths$`, stays as it is.

    >>> table({"n": [100, 200], "risk": [1.0204, estimate(1.01, 0.02)]})
    | n | risk |
    | --- | --- |
    | 100 | 1.02 |
    | 200 | 1.010 ± 0.020 |
    >>> table([("bias", 0.25)], ["term", "value"], digits=2)
    | term | value |
    | --- | --- |
    | bias | 0.25 |
    """
    if isinstance(data, Mapping):
        headers, data = list(data), zip(*data.values(), strict=True)
    rows = tuple(tuple(_format_cell(value, digits) for value in row) for row in data)
    if headers is None or any(len(row) != len(headers) for row in rows):
        raise ValueError("headers must give one name to each entry of a row")
    return Table(tuple(_format_cell(header, digits) for header in headers), rows)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Result:
    """Base that makes each subclass a frozen dataclass, which a notebook shows as a table.

    Options of `dataclass`, such as `eq=False`, go in the class statement. Fields declared with
    `repr=False` are left out of the table. Override `_list_rows` to show something else.

    >>> class Risk(Result):
    ...     total: float
    >>> print(Risk(1 / 3)._repr_markdown_())
    | Risk | value |
    | --- | --- |
    | total | 0.333 |
    """

    def __init_subclass__(cls, **options: bool) -> None:
        dataclass(cls, frozen=True, **options)  # type: ignore[call-overload]

    def _list_rows(self) -> list[tuple[str, Any]]:
        names = [item.name for item in fields(self) if item.repr]  # type: ignore[arg-type]
        return [(name.replace("_", " "), getattr(self, name)) for name in names]

    def _repr_markdown_(self) -> str:
        return repr(table(self._list_rows(), [type(self).__name__, "value"]))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return dict.fromkeys(["text/markdown", "text/plain"], self._repr_markdown_())
