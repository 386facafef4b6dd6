"""Means over batches and processes, and the logs that record them."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
from accelerate.utils import gather_object
from torch import Tensor

from tsrt.files import atomic_file

LOG, EVENTS = "log.jsonl", "tensorboard"
Record = dict[str, float]


class Mean(NamedTuple):
    """A metric as a total and a count, so that uneven batches and processes pool correctly."""

    total: float | Tensor
    over: float | Tensor = 1


class Metrics:
    """Collects metrics without waiting for the device."""

    def __init__(self) -> None:
        self.muted = False
        self._parts: dict[str, list[Mean]] = defaultdict(list)

    def add(self, name: str, total: float | Tensor, over: float | Tensor = 1) -> None:
        if not self.muted:
            total, over = (x.detach() if torch.is_tensor(x) else x for x in (total, over))
            self._parts[name].append(Mean(total, over))

    def pool(self) -> Record:
        """The means since the last call, over all processes, which must all call it."""
        mine = [(name, *map(float, part)) for name, parts in self._parts.items() for part in parts]
        self._parts.clear()
        totals: Record = defaultdict(float)
        counts: Record = defaultdict(float)
        for name, total, count in gather_object(mine):
            totals[name] += total
            counts[name] += count
        return {name: total / counts[name] for name, total in totals.items() if counts[name]}


@contextmanager
def open_logs(
    folder: Path | None, history: Sequence[Record], tensorboard: bool
) -> Iterator[Callable[[Record], None]]:
    """Yield `write(record)`. The logs restart from `history`, so that no step is there twice."""
    if folder is None:
        yield lambda record: None
        return
    with atomic_file(folder / LOG) as draft:
        draft.write_text("".join(map(_as_line, history)), encoding="utf-8")
    with ExitStack() as stack:
        lines = stack.enter_context((folder / LOG).open("a", encoding="utf-8", buffering=1))
        events = None
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            for stale in (folder / EVENTS).glob("events.out.tfevents.*.tsrt"):
                stale.unlink()
            writer = SummaryWriter(str(folder / EVENTS), flush_secs=10, filename_suffix=".tsrt")
            events = stack.enter_context(writer)

        def plot(record: Record) -> None:
            for name, value in record.items():
                if events is not None and name != "step":
                    events.add_scalar(name, value, record["step"])

        def write(record: Record) -> None:
            lines.write(_as_line(record))
            plot(record)

        for record in history:
            plot(record)
        yield write


def _as_line(record: Mapping[str, float]) -> str:
    return json.dumps({k: v if math.isfinite(v) else None for k, v in record.items()}) + "\n"
