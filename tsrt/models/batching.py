"""Tasks into batches of bounded work, so that memory does not grow with their number."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tsrt.data.tasks import Floats, Task

MAX_GROUP_TOKENS = 500_000  # rows that attend to one another cannot be split between batches
CROSS_LEARNING_ROWS = 256  # chronos-forecasting's default batch, which is its group
_MAX_PADDING = 8  # rows are scaled side by side before they are packed; this bounds that array


@dataclass(frozen=True)
class Batch:
    members: list[int]  # indices of tasks
    tokens: int
    joint: bool = False  # all rows form one group


def plan_batches(
    rows: Sequence[int], row_tokens: Sequence[int], budget: int, max_rows: int | None
) -> Iterator[Batch]:
    """Whole tasks, longest first, up to `budget` tokens a batch. A larger task goes alone.

    Tasks of one row are kept apart from the others, since they skip group attention.
    """
    members: list[int] = []
    tokens = count = 0
    for index in np.lexsort((np.negative(row_tokens), np.equal(rows, 1))).tolist():
        count += rows[index]
        if members and (
            tokens + rows[index] * row_tokens[index] > budget
            or count * row_tokens[members[0]] > _MAX_PADDING * budget
            or (rows[index] == 1) != (rows[members[0]] == 1)
            or (max_rows is not None and count > max_rows)
        ):
            yield Batch(members, tokens)
            members, tokens, count = [], 0, rows[index]
        members.append(index)
        tokens += rows[index] * row_tokens[index]
    yield Batch(members, tokens)


def plan_joint_batches(
    rows: Sequence[int], row_tokens: Sequence[int], group_rows: int
) -> Iterator[Batch]:
    """For cross-learning: tasks in the order given, a group closing once it has `group_rows`."""
    start = count = tokens = 0
    for index in range(len(rows)):
        count += rows[index]
        tokens += rows[index] * row_tokens[index]
        if count >= group_rows or index == len(rows) - 1:
            yield Batch(list(range(start, index + 1)), tokens, joint=True)
            start, count, tokens = index + 1, 0, 0


def stack_rows(
    tasks: Sequence[Task], context_length: int, horizon: int
) -> tuple[Floats, Floats, NDArray[np.intp], NDArray[np.bool_]]:
    """History aligned at its end, the known future, each row's task, and which rows are targets."""
    owners = np.repeat(np.arange(len(tasks)), [len(task.history) for task in tasks])
    length = min(context_length, max(task.history.shape[1] for task in tasks))
    history = np.full((len(owners), length), np.nan)
    future = np.full((len(owners), horizon), np.nan)
    is_target = np.zeros(len(owners), dtype=bool)
    row = 0
    for task in tasks:
        recent = task.history[:, -length:]
        history[row : row + len(recent), length - recent.shape[1] :] = recent
        if task.future is not None:
            future[row : row + len(recent)] = task.future
        is_target[row : row + task.targets] = True
        row += len(recent)
    return history, future, owners, is_target
