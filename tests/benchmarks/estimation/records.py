"""The JSON record that both suites store."""

import json

import numpy as np
import torch

from overparam.experiment._jobs.provenance import get_provenance


def write_record(path, *, split_count, peer_versions, rows):
    record = {
        "splits": split_count,
        "provenance": get_provenance(torch.device("cpu"), torch.float64),
        "peers": peer_versions,
        "rows": rows,
    }
    path.write_text(json.dumps(record, indent=1, default=np.ndarray.tolist) + "\n")


def compute_ratio(row, statistic):
    """Return `statistic` of our losses over the minimum of that statistic among the peers."""
    values = {name: statistic(losses) for name, losses in row["losses"].items()}
    return values.pop("ours") / min(values.values())
