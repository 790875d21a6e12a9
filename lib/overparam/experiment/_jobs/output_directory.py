"""A sweep's output directory: settings, a record for each finished pair, checkpoints, weights."""

from os import PathLike
from pathlib import Path
from typing import Any

from filelock import FileLock

from overparam.experiment._jobs.storage import read_json, write_json
from overparam.experiment.metrics import DIVERGED, SCORES, has_diverged
from overparam.experiment.settings import PairKey


def _migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    """Fill the fields that an earlier format lacks with None, and apply the divergence rule."""
    record = dict.fromkeys(("block_variances", "history", "model_fingerprint")) | record
    if record["diverged"] or has_diverged(record["scores"]):  # format 1 flagged only overflow
        return record | DIVERGED
    return record | {"scores": dict.fromkeys(SCORES) | record["scores"]}


def check_same_settings(path: Path, stored: dict[str, Any], requested: dict[str, Any]) -> None:
    """Raise `ValueError`, naming each difference, unless the settings are equal."""
    changed = [key for key in requested if stored.get(key) != requested[key]]
    if differences := "; ".join(f"{k} is {stored.get(k)}, not {requested[k]}" for k in changed):
        raise ValueError(
            f"{path} was created with other settings or data ({differences}): pass the same "
            "ones to resume it, or use another output directory"
        )


class OutputDirectory:
    def __init__(self, path: str | PathLike) -> None:
        if not isinstance(path, str | PathLike) or "\0" in str(path):
            raise ValueError(f"the output directory (out, folder) must be a path, got {path!r}")
        self.path = Path(path).expanduser().absolute()
        self.settings_path = self.path / "settings.json"
        if self.path.is_file():
            raise ValueError(f"{self.path} is a file, not a directory")

    def create_lock(self, name: str, timeout: float = -1) -> FileLock:
        """Return an flock, which the system releases if the process is killed."""
        return FileLock(self.path / "locks" / name, timeout, fallback_to_soft=False)

    def get_record_path(self, key: PairKey) -> Path:
        return self.path / "records" / f"{key}.json"

    def get_weights_path(self, key: PairKey) -> Path:
        return self.path / "weights" / f"{key}.safetensors"

    def get_checkpoint_path(self, keys: tuple[PairKey, ...]) -> Path:
        """A pair is in at most one checkpoint, so the first key and the count identify a job."""
        return self.path / "checkpoints" / f"{keys[0]}-of{len(keys)}.safetensors"

    def read_records(self) -> list[dict[str, Any]]:
        """Return every record, after checking its checksum, file name and settings."""
        records: list[dict[str, Any]] = []
        for path in sorted(self.path.glob("records/w*.json")):
            record = _migrate_record(read_json(path))
            key = PairKey(record["width"], record["branches"], record["pair"])
            if path != self.get_record_path(key):
                raise ValueError(f"{path} is a duplicate of the record {key}: remove it")
            records.append(record)
            check_same_settings(path, record["settings"], records[0]["settings"])
        return records

    def check_settings(self, settings: dict[str, Any]) -> None:
        """Raise if the directory has a `settings.json` that differs from `settings`."""
        if self.settings_path.exists():
            check_same_settings(self.path, read_json(self.settings_path)["settings"], settings)

    def write_settings(self, settings: dict[str, Any]) -> None:
        """Create the directory with `settings`, unless another process has already done so."""
        (self.path / "locks").mkdir(parents=True, exist_ok=True)
        try:
            lock = self.create_lock("settings").acquire()
        except OSError as error:
            raise OSError(f"workers need flock in {self.path}, which failed: {error}") from error
        with lock:
            self.check_settings(settings)
            if not self.settings_path.exists():
                write_json(self.settings_path, {"settings": settings})
