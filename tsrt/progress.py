"""The progress bar of every long job."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 1.0


@contextmanager
def progress_bar(label: str, total: float, show: bool = True) -> Iterator[Callable[[float], None]]:
    """Yield `advance(amount)`. A bar appears on a terminal once the job has taken a second."""
    if not (show and sys.stderr is not None and sys.stderr.isatty()):
        yield lambda amount: None
        return

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(escape(label), total=total)
    delay = threading.Timer(QUIET_SECONDS, bar.start)
    delay.start()
    try:
        yield lambda amount: bar.advance(task, amount)
    finally:
        delay.cancel()
        delay.join()
        bar.stop()
