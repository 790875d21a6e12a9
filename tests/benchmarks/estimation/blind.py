"""`estimate_risk` against scikit-learn and R's `cv.glmnet`, on real tables.

Run it with `make bench-blind`. It uses tables that the method was not tuned on, or with
`--development` those that it was. Every contestant is at its defaults, and gets the same matrix of
raw columns on the same splits. The peers' losses are cached in `~/.cache/overparam`.
"""

import argparse
import sys
from importlib import metadata
from pathlib import Path

import numpy as np

import overparam as op
from benchmarks.estimation.blind_tables import BLIND_TABLES
from benchmarks.estimation.cached_peers import compute_glmnet_losses, compute_sklearn_losses
from benchmarks.estimation.development_tables import DEVELOPMENT_TABLES
from benchmarks.estimation.glmnet import get_glmnet_version
from benchmarks.estimation.peers import compute_loss
from benchmarks.estimation.records import compute_ratio, write_record
from benchmarks.estimation.tables import SPLIT_COUNT, load_table, split_table
from overparam import display


def evaluate_split(table, seed):
    """Return our held-out loss on one split, and whether `loss_interval` contains it."""
    train, (x, y) = split_table(table, seed)
    estimate = op.estimate_risk(table.model, train)
    loss = compute_loss(table.model, estimate.predict(x), y)
    low, high = estimate.loss_interval
    return loss, bool(low <= loss <= high)


def evaluate_table(table, versions):
    """Return the table's row of the record, with each contestant's held-out loss on each split."""
    print(table.name, file=sys.stderr)
    losses, is_covered = zip(*(evaluate_split(table, s) for s in range(SPLIT_COUNT)), strict=True)
    return {
        "table": table.name,
        "model": table.model,
        "n": table.n,
        "columns": load_table(table)[0].shape[1],
        "coverage": np.mean(is_covered),
        "losses": {
            "ours": losses,
            "scikit-learn": compute_sklearn_losses(table, False, versions["scikit-learn"]),
            "scikit-learn, scaled": compute_sklearn_losses(table, True, versions["scikit-learn"]),
            "cv.glmnet": compute_glmnet_losses(table, versions["glmnet"]),
        },
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--development", action="store_true", help="use the development tables")
    parser.add_argument("--match", default="", help="only tables whose 'model, name' contains this")
    parser.add_argument("--out", type=Path, help="store the record in this JSON file")
    options = parser.parse_args()
    versions = {"scikit-learn": metadata.version("scikit-learn"), "glmnet": get_glmnet_version()}
    suite = DEVELOPMENT_TABLES if options.development else BLIND_TABLES
    tables = [table for table in suite if options.match in f"{table.model}, {table.name}"]
    rows = [evaluate_table(table, versions) for table in tables]
    summary = [
        (row["table"], compute_ratio(row, np.mean), compute_ratio(row, np.max), row["coverage"])
        for row in rows
    ]
    print(display.table(summary, ["table", "mean ratio", "worst ratio", "coverage"], digits=4))
    if options.out:
        write_record(options.out, split_count=SPLIT_COUNT, peer_versions=versions, rows=rows)


if __name__ == "__main__":
    main()
