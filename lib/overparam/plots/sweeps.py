"""Figures of a sweep's `Report` (chapter 12)."""

from collections.abc import Sequence
from typing import Any, Literal

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from overparam.plots.style import GREY

Against = Literal["width", "gamma"]


def _format_network_name(branches: int) -> str:
    return "single network" if branches == 1 else f"parallel, M = {branches}"


def _plot_score(
    axes: Axes, report: Any, score: str, branches: int, against: Against, **style: str
) -> None:
    """Plot one score's mean over pairs, in a band of one standard deviation."""
    x, mean, deviation = (report.column(name, branches) for name in (against, score, f"{score}_sd"))
    index = report.branches.index(branches)
    style = {"color": f"C{index}", "marker": "osD^v"[index % 5], **style}
    axes.plot(x, mean, **style)  # type: ignore[arg-type]
    axes.fill_between(x, mean - deviation, mean + deviation, color=style["color"], alpha=0.2, lw=0)
    if len(x):  # a log axis cannot be empty, as it is where every pair diverged
        base = 2 if against == "width" else 10
        axes.set_xscale("log", base=base)
        axes.xaxis.set_major_locator(LogLocator(base, numticks=12))
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("width" if against == "width" else "parameters per image, p/n")


def _add_scale_title(figure: Figure, report: Any) -> None:
    diverged = sum(row["diverged"] for row in report.rows)
    note = f"\ndiverged pairs, left out: {diverged}" if diverged else ""
    figure.suptitle(report.scale + note, fontsize=11, color=GREY, parse_math=False)


def figure6(report: Any, *, against: Against = "width") -> Figure:
    """The paper's Figure 6: the variance of the cross-entropy, with a panel for each M."""
    panel_count = len(report.branches)
    figure = plt.figure(figsize=(3.2 * max(2, panel_count), 3.8), layout="constrained")
    axes = figure.subplots(1, panel_count, sharey=True, squeeze=False)
    for panel, branches in zip(axes[0], report.branches, strict=True):
        _plot_score(panel, report, "variance", branches, against, label="jackknife")
        plug_in = {"label": "plug-in", "color": GREY, "linestyle": "--", "marker": ""}
        _plot_score(panel, report, "plug_in_variance", branches, against, **plug_in)
        panel.set_title(_format_network_name(branches))
    axes[0, 0].set(ylabel=report.score_labels["variance"], ylim=(0, None))
    axes[0, 0].legend(loc="best")
    _add_scale_title(figure, report)
    return figure


def sweep_scores(
    report: Any,
    scores: Sequence[str] = ("variance", "bias", "risk", "accuracy"),
    *,
    against: Against = "width",
) -> Figure:
    """A panel for each score, with every M on it."""
    rows, columns = -(-len(scores) // 2), min(2, len(scores))
    figure = plt.figure(figsize=(6.4, 1 + 2.6 * rows), layout="constrained")
    for index, score in enumerate(scores, start=1):
        panel = figure.add_subplot(rows, columns, index, ylabel=report.score_labels[score])
        for branches in report.branches:
            _plot_score(
                panel, report, score, branches, against, label=_format_network_name(branches)
            )
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    _add_scale_title(figure, report)
    return figure
