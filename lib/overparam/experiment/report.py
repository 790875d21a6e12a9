"""A sweep's records, summarised by width and number of branches. Only weights need torch."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from overparam._checks import Array, as_int
from overparam.display import Table, table
from overparam.experiment._jobs.output_directory import OutputDirectory
from overparam.experiment._jobs.storage import read_metadata, read_tensors
from overparam.experiment.metrics import SCORES
from overparam.experiment.settings import PairKey


@dataclass(frozen=True, repr=False)
class Report:
    """A sweep's results, which print as a table (chapter 12).

    Attributes
    ----------
    settings : dict
        How every network was trained, and on which data.
    records : list of dict
        One for each pair of networks, as it is stored.
    rows : list of dict
        One for each width and M. Each score is a mean over the `pairs` that did not diverge, and
        `<score>_sd` is its standard deviation over them, or None for a single pair.
    unfinished : int
        The pairs that were left when a time limit stopped the sweep.
    directory : path
        The sweep's output directory.
    model : function or None
        The architecture that was passed to `sweep`.
    """

    settings: dict[str, Any]
    records: list[dict[str, Any]]
    unfinished: int
    directory: Path
    model: Callable[[int], Any] | None = None
    score_labels = SCORES  # for `plots`, which imports nothing from this package

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        groups = defaultdict(list)
        for record in self.records:
            groups[record["branches"], record["width"]].append(record)
        return [_summarise_pairs(groups[key]) for key in sorted(groups)]

    @property
    def branches(self) -> list[int]:
        return sorted({row["branches"] for row in self.rows})

    def column(self, name: str, branches: int) -> Array:
        """One entry of `rows`, across the widths that have a result.

        Parameters
        ----------
        name : str
            A key of the rows, such as "width", "variance" or "variance_sd".
        branches : int
            The value of M.

        Returns
        -------
        array
            A value for each width, which is NaN where it is missing.
        """
        rows = [row for row in self.rows if row["branches"] == branches and row["pairs"]]
        return np.array([row[name] for row in rows], dtype=float)

    def by_pair(self, score: str, branches: int, width: int) -> dict[int, float]:
        """A score for each pair. Pair k has the same training images at every width and M.

        Parameters
        ----------
        score : str
            A score of the records, such as "variance".
        branches, width : int
            The value of M, and the width.

        Returns
        -------
        dict
            The score by the pair's index.
        """
        return {r["pair"]: r["scores"][score] for r in self._select_records(branches, width)}

    def by_block(self, branches: int, width: int) -> dict[int, float]:
        """The variance on each block of test images, averaged over the pairs that store it.

        Parameters
        ----------
        branches, width : int
            The value of M, and the width.

        Returns
        -------
        dict
            The variance by the block's index. Block b is the same at every width and M.
        """
        stored = filter(None, (r["block_variances"] for r in self._select_records(branches, width)))
        return dict(enumerate(map(fmean, zip(*stored, strict=True))))

    def _select_records(self, branches: int, width: int) -> list[dict[str, Any]]:
        expected = (branches, width, False)
        return [r for r in self.records if (r["branches"], r["width"], r["diverged"]) == expected]

    def load_network(
        self, width: int, branches: int, pair: int, index: int = 0, *, model: Any = None
    ) -> Any:
        """A trained network, from a sweep with `save_weights`.

        Parameters
        ----------
        width, branches, pair : int
            The width, the value of M and the pair's index.
        index : int
            The network within the pair: replicate `index // 2` on sample `index % 2`.
        model : function
            The architecture, if the sweep had its own and this result comes from `report`.

        Returns
        -------
        Parallel
            The network on the CPU, in evaluation mode. It takes standardised images.
        """
        from overparam.experiment._training.networks import restore_network

        key = PairKey(*map(partial(as_int, at_least=0), PairKey._fields, (width, branches, pair)))
        index = as_int("index", index, at_least=0, at_most=2 * self.settings["replicates"] - 1)
        path, model = OutputDirectory(self.directory).get_weights_path(key), model or self.model
        if not path.exists():
            raise ValueError(
                f"{path} does not exist: train {key} with save_weights (--save-weights), after "
                "deleting its record if it has one"
            )
        if (name := read_metadata(path)["settings"]["model"]) and model is None:
            raise ValueError(f"the sweep used its own architecture: pass model={name}")
        return restore_network(read_tensors(path), key, index, model)

    @property
    def scale(self) -> str:
        """The data, the length of training and the hardware, in two lines."""
        settings, pairs = self.settings, sorted({row["pairs"] for row in self.rows}) or [0]
        pair_range = f"{pairs[0]} to {pairs[-1]}" if len(pairs) > 1 else pairs[0]
        machines = {"{hardware} ({precision})".format(**r["provenance"]) for r in self.records}
        return (
            f"{settings['data']}, n = {settings['n']:,}, τ = {settings['weight_decay']:.2g}, "
            f"{settings['epochs']} epochs, {'' if settings['augment'] else 'not '}augmented"
            + (f", {settings['label_noise']:.0%} label noise" if settings["label_noise"] else "")
            + (f", {settings['model']}" if settings["model"] else "")
            + f"\n{pair_range} pair{'s' * (pairs != [1])} a point, "
            + ", ".join([f"{settings['test_images']:,} test images", *sorted(machines)])
        )

    def table(self) -> Table:
        shown, rows = ("accuracy", "risk", "bias", "variance"), []
        for row in self.rows:
            pairs = f"{row['pairs']}" + f" (+{row['diverged']} diverged)" * bool(row["diverged"])
            scores = [_format_score(row[score], row[f"{score}_sd"]) for score in shown]
            rows.append([row["width"], row["branches"], row["gamma"], pairs, *scores])
        return table(rows, ["width", "M", "p/n", "pairs", *shown])

    def _repr_markdown_(self) -> str:
        return self.table()._repr_markdown_()

    def __repr__(self) -> str:
        shown = self.table()
        lines = [shown.headers, *shown.rows]
        sizes = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligned = ["  ".join(map(str.rjust, line, sizes)) for line in lines]
        return "\n".join([self.scale, "", *aligned])


def _format_score(mean: float | None, deviation: float | None) -> str:
    return " ± ".join(f"{value:.3f}" for value in (mean, deviation) if value is not None) or "–"


def _summarise_pairs(records: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the row for the records of one width and M."""
    converged = [record["scores"] for record in records if not record["diverged"]]
    row = {name: records[0][name] for name in ("width", "branches", "parameters")}
    row["gamma"] = row["parameters"] / records[0]["settings"]["n"]
    row |= {"pairs": len(converged), "diverged": len(records) - len(converged)}
    for score in SCORES:
        values = [scores[score] for scores in converged if scores[score] is not None]
        row[score] = fmean(values) if values else None
        row[f"{score}_sd"] = stdev(values) if len(values) > 1 else None
    return row


def report(folder: str | PathLike) -> Report:
    """Accuracy, risk, bias and variance by width and M, from a sweep's records (chapter 12).

    Parameters
    ----------
    folder : path
        The sweep's output directory. Nothing is written there.

    Returns
    -------
    Report
        The results, which print as a table.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from overparam import sweep
    >>> with TemporaryDirectory() as out:
    ...     _ = sweep(out, widths=[4], branches=[1], pairs=1, progress=False)
    ...     [row] = report(out).rows
    >>> row["parameters"], row["accuracy"] > 0.8
    (44550, True)
    """
    directory = OutputDirectory(folder)
    if not (records := directory.read_records()):
        raise ValueError(f"{directory.path} has no finished records: pass a sweep's directory")
    return Report(records[0]["settings"], records, 0, directory.path)
