"""Captioned figures, equations and collapsed results, alike in JupyterLab and on the site."""

from html import escape
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
from IPython.display import Math, display
from sympy.printing.latex import LatexPrinter


def show(caption: str, *, alt: str) -> None:
    """Show the current figure, in place of `plt.show()`.

    `caption` is Markdown, and may hold `$maths$`. `alt` is plain text, and describes the figure to
    a reader who cannot see it.
    """
    figure = plt.gcf()
    display(figure)
    plt.close(figure)
    show_caption(caption, alt)


def show_caption(caption: str, alt: str) -> None:
    """Display `caption`, and `alt` in a <details> element, since JupyterLab drops alt text."""
    text = f"{caption}\n\n{_format_details('The figure in words', escape(alt, quote=False))}"
    metadata = {"figure": {"caption": caption, "alt": alt}}  # read by the site's build
    display({"text/markdown": text, "text/plain": caption}, metadata=metadata, raw=True)


def _format_details(summary: str, text: str) -> str:
    return f"<details>\n<summary>{summary}</summary>\n\n{text}\n\n</details>"


class Folded(NamedTuple):
    """Markdown displayed in a closed <details> element. The site collapses the cell instead."""

    text: str

    def _repr_markdown_(self) -> tuple[str, dict[str, str]]:
        return _format_details("Result", self.text), {"unfolded": self.text}

    def __repr__(self) -> str:
        return self.text


def folded(result: Any) -> Folded:
    """Collapse a table, a result record or a sympy expression, so that Run All hides solutions."""
    render = getattr(result, "_repr_markdown_", None) or result._repr_latex_
    return Folded(render())


class _PositiveFirstPrinter(LatexPrinter):
    """Print the terms of a sum with the negative ones last: y − η, not −η + y."""

    def _as_ordered_terms(self, expr: Any, order: str | None = None) -> list[Any]:
        terms = super()._as_ordered_terms(expr, order)
        return sorted(terms, key=lambda term: term.could_extract_minus_sign())


def format_latex(expression: Any) -> str:
    """Return the LaTeX of a sympy `expression`, with the negative terms of each sum last."""
    return str(_PositiveFirstPrinter().doprint(expression))


def format_equation(left: Any, right: Any) -> Math:
    """Display `left = right` with `format_latex`. A string is taken as LaTeX."""
    sides = [side if isinstance(side, str) else format_latex(side) for side in (left, right)]
    return Math(" = ".join(sides))
