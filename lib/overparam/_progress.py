"""Progress bars for long loops, which leave no text in a stored notebook."""

import io
import sys
import threading
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

PROGRESS_DELAY_SECONDS = 3.0


class _ProgressBar(tqdm):
    # tqdm's default is a multiprocessing lock, which would fix the caller's start method.
    _lock = threading.RLock()
    monitor_interval = 0  # no background thread


class _NotebookStream(io.TextIOBase):
    """One display of a notebook cell. Only its updates hold text, so a stored cell holds none."""

    encoding = "utf-8"
    handle: Any = None

    def write(self, text: str) -> int:
        if text.strip() and not self.handle:
            self.handle = sys.modules["IPython.display"].display({}, raw=True, display_id=True)
        if text and self.handle:
            self.handle.update({"text/plain": text.strip()} if text.strip() else {}, raw=True)
        return len(text)


def create_progress_bar(**options: Any) -> tqdm:
    """Return a tqdm bar on stderr, or in a notebook a display that is cleared when it closes."""
    if "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel"):
        options |= {"file": _NotebookStream(), "leave": False, "position": 0}
    return _ProgressBar(**options)


def track_progress[T](items: Iterable[T], description: str) -> Iterable[T]:
    """Iterate over `items`, with a progress bar once the loop has run for 3 seconds."""
    return create_progress_bar(
        iterable=items, desc=description, delay=PROGRESS_DELAY_SECONDS, leave=False, miniters=1
    )
