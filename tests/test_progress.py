import sys
import time
from types import SimpleNamespace

import IPython.display

from overparam import _progress


def run_loop():
    for _ in _progress.track_progress(range(3), "penalty"):
        time.sleep(0.06)


def test_a_short_loop_prints_nothing(capsys):
    assert list(_progress.track_progress("abc", "letter")) == ["a", "b", "c"]
    assert capsys.readouterr() == ("", "")


def test_a_long_loop_shows_its_count(monkeypatch, capsys):
    monkeypatch.setattr(_progress, "PROGRESS_DELAY_SECONDS", 0.01)
    run_loop()
    output = capsys.readouterr().err
    assert "penalty" in output
    assert "/3" in output


def test_nested_loops_leave_no_text_in_a_notebook(monkeypatch, capsys):
    displays, updates = [], []

    def display(data, **options):
        displays.append(data)
        return SimpleNamespace(update=lambda data, raw: updates.append(data))

    monkeypatch.setattr(IPython.display, "display", display)
    monkeypatch.setattr(sys.modules["IPython"], "get_ipython", lambda: SimpleNamespace(kernel=1))
    monkeypatch.setattr(_progress, "PROGRESS_DELAY_SECONDS", 0.01)
    for _ in _progress.track_progress(range(1), "fold"):
        run_loop()
    assert displays == [{}, {}]
    assert {update["text/plain"].split(":")[0] for update in updates if update} == {
        "fold",
        "penalty",
    }
    assert updates[-1] == {}
    assert capsys.readouterr() == ("", "")
