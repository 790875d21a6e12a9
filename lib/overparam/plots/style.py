"""The book's one figure style, and its dots with error bars."""

from typing import Any

import matplotlib as mpl
import numpy as np
from cycler import cycler
from numpy.typing import ArrayLike

from overparam._checks import Values, as_array, unwrap_scalar

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE = "#0072B2"
ORANGE = "#D55E00"
GREEN = "#009E73"
PINK = "#CC79A7"
SKY = "#56B4E9"
AMBER = "#E69F00"
GREY = "#666666"

# A phone shows 6.4 inches in about 370 pixels, where 13-point type is 10 pixels high.
STYLE: dict[Any, Any] = {
    "figure.figsize": (6.4, 3.8),
    "figure.dpi": 120,
    "figure.facecolor": "white",
    "figure.constrained_layout.use": True,
    "font.size": 13,
    "axes.titlesize": 13,
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, PINK, SKY, AMBER]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#E6E6E6",
    "legend.frameon": False,
    "legend.fontsize": 12,
    "legend.labelspacing": 0.25,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.5,
    "legend.borderaxespad": 0.1,
    "xtick.labelsize": 12,
    "ytick.labelsize": 12,
    "lines.linewidth": 2,
    "lines.markersize": 5,
    "errorbar.capsize": 2,
}


def use_style() -> None:
    """Make every later matplotlib figure look like the book's."""
    mpl.rcParams.update(STYLE)


def summarise(draws: ArrayLike) -> tuple[Values, Values]:
    """Return the mean of independent draws, one in each row, and its standard error.

    >>> summarise([1, 3])
    (2.0, 1.0)
    """
    draws = as_array("draws", draws)
    if draws.ndim == 0 or len(draws) < 2:
        raise ValueError("draws must have at least two rows, to have a standard error")
    return unwrap_scalar(draws.mean(0)), unwrap_scalar(draws.std(0, ddof=1) / np.sqrt(len(draws)))
