"""The GPU script's records, with mocks for the tests and the benchmark that it runs."""

import json
from contextlib import nullcontext

import pytest

from benchmarks import gpu


def run_check(directory, monkeypatch, body):
    monkeypatch.setitem(gpu.CHECKS, "check", [test := directory / "test_mock.py"])
    test.write_text(f"import pytest\ndef test_on_cpu(): {body}\ndef test_on_cuda(): assert False")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # they take seconds to import
    gpu.main(["check", "--device=cpu", f"--out={directory}"])


def test_a_passed_check_is_recorded(tmp_path, monkeypatch):
    run_check(tmp_path, monkeypatch, "assert True")
    assert json.loads((tmp_path / "gpu-check.json").read_text())["passed"] == 1


@pytest.mark.parametrize("body", ["assert False", "pytest.skip()"])
def test_a_failed_or_skipped_check_is_not(tmp_path, monkeypatch, body):
    with pytest.raises(SystemExit, match="failed or was skipped"):
        run_check(tmp_path, monkeypatch, body)
    assert not list(tmp_path.glob("*.json"))


def test_timing_resumes_from_its_record(tmp_path, monkeypatch):
    timed = []

    def measure_width(width):
        timed.append(width)
        return {"width": width, "packed": 2, "plain": 1}

    monkeypatch.setattr(gpu.training, "open_benchmark", lambda device: nullcontext(measure_width))
    for widths in (["1"], ["1", "2"]):
        gpu.main(["time", "--device=cpu", f"--out={tmp_path}", "--widths", *widths])
    rows = json.loads((tmp_path / "gpu-time.json").read_text())["rows"]
    assert [row["width"] for row in rows] == timed == [1, 2]
