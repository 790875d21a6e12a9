"""A figure with a slider, which needs no running kernel.

matplotlib draws every position of the slider into one SVG, and `slider.js` shows one at a time.
Where scripts are disabled, as in an untrusted notebook, a PNG shows the initial position.
"""

import json
from collections.abc import Mapping
from importlib.resources import files
from io import BytesIO, StringIO
from typing import Literal, NamedTuple

import matplotlib as mpl
import numpy as np
from IPython.display import display
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from overparam._checks import as_array, as_int
from overparam.notebook import show_caption
from overparam.plots import BLUE, GREEN, ORANGE, STYLE

MIME_TYPE = "application/javascript"
LINE_STYLES = [(BLUE, "-"), (ORANGE, "--"), (GREEN, ":")]


class Slider(NamedTuple):
    """The notebook outputs of `slider`: its script, a PNG fallback and its two texts."""

    script: str
    png: bytes
    alt: str
    caption: str

    def _ipython_display_(self) -> None:
        display({MIME_TYPE: self.script, "image/png": self.png, "text/plain": self.alt}, raw=True)
        show_caption(self.caption, self.alt)


def _format_value(value: float) -> str:
    """Format `value` with no exponent, to three significant digits or to the nearest integer."""
    digits = max(3, len(f"{abs(value):.0f}"))
    return np.format_float_positional(value, digits, fractional=False, trim="-")


@mpl.rc_context(STYLE | {"svg.hashsalt": "overparam"})  # deterministic SVG ids
def slider(
    x: ArrayLike,
    curves: Mapping[str, ArrayLike],
    *,
    name: str,
    values: ArrayLike,
    start: int,
    xlabel: str,
    ylabel: str,
    ymax: float,
    alt: str,
    caption: str = "",
    xscale: Literal["linear", "log", "sqrt"] = "linear",
) -> Slider:
    """Draw up to three curves against `x`. Row k of each is shown while `name` is `values[k]`.

    The slider begins at row `start`. `caption` and `alt` are as in `overparam.notebook.show`.
    """
    x, values = as_array("x", x, ndim=1), as_array("values", values, ndim=1)
    rows = {label: as_array(label, curve, ndim=2) for label, curve in curves.items()}
    shape = (len(values), len(x))
    if len(rows) > len(LINE_STYLES) or {curve.shape for curve in rows.values()} != {shape}:
        raise ValueError(f"curves must be 1 to 3 arrays of shape {shape}")
    start = as_int("start", start, at_least=0, at_most=len(values) - 1)

    figure = Figure()
    axes = figure.add_subplot(xlabel=xlabel, ylabel=ylabel, ylim=(0, ymax), xmargin=0)
    for index, (label, curve) in enumerate(rows.items()):
        colour, dash = LINE_STYLES[index]
        lines = axes.plot(x, curve.T, dash, color=colour, visible=False)
        lines[start].set(visible=True, label=label)
        for row, line in enumerate(lines):
            line.set(gid=f"row-{row}-{index}")
    if xscale == "sqrt":
        axes.set_xscale("function", functions=(lambda x: np.sqrt(np.maximum(x, 0)), np.square))
        roots = MaxNLocator(6, steps=[1, 2, 5]).tick_values(0, np.sqrt(x.max()))
        axes.set(xticks=np.square(roots), xlim=(0, x.max()))
    else:
        axes.set_xscale(xscale)
    if len(rows) > 1:
        figure.legend(loc="outside upper center", ncols=len(rows))

    labels = [_format_value(value) for value in values]
    png, svg = BytesIO(), StringIO()
    axes.set_title(f"{name} = {labels[start]} (run the cell for a slider)", parse_math=False)
    figure.savefig(png, format="png")
    axes.set_title("")
    mpl.artist.setp(axes.lines, visible=True)  # type: ignore[arg-type]
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))

    markup = "<svg" + svg.getvalue().partition("<svg")[2]
    settings = {"name": name, "labels": labels, "start": start, "alt": alt, "svg": markup}
    source = (files("overparam") / "slider.js").read_text(encoding="utf-8")
    script = f"{source}\ndrawSlider(element, {json.dumps(settings)});"
    return Slider(script, png.getvalue(), alt, caption)
