"""What the language model is asked, and how its numbers map back to the series' units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tsrt.context.cases import Case, mean_and_deviation
from tsrt.data.tasks import Floats
from tsrt.llm.constraints import Numbers
from tsrt.training.config import Settings, within

SCALE_STEPS = 128  # the latest values, whose deviation sets how finely numbers are written
SIGNIFICANT = 3  # digits of that deviation, in the published style
LEVEL, POINTS = 50, 10  # in the compact style: the last value, and one deviation
SYSTEM = (
    "You forecast time series. Use the numbers and the text. Answer with comma-separated numbers "
    "and nothing else."
)


@dataclass(frozen=True, kw_only=True)
class PromptStyle(Settings):
    """The published style has the series' own units. The compact one is for small tuned models."""

    style: Literal["published", "compact"] = "published"
    values: int = within(64, 1, 8192)  # the latest values that are listed
    note_steps: int = within(16, 1, 8192)  # the latest steps whose notes are shown
    dates: bool = True  # in the published style


class Passage(NamedTuple):
    step: int | None  # None for the text about the forecast itself
    text: str


class Notation(NamedTuple):
    """A written number is (value - offset) / unit."""

    offset: float
    unit: float
    form: Numbers

    def write(self, values: Floats) -> list[str]:
        written = (values - self.offset) / self.unit
        if not self.form.negative:
            written = written.clip(0, 10**self.form.digits - 1)
        decimals = self.form.decimals
        return ["NA" if x != x else f"{x:z.{decimals}f}" for x in written.tolist()]

    def read(self, answers: Sequence[Sequence[float]]) -> Floats:
        return np.reshape(answers, (-1, self.form.count)) * self.unit + self.offset


class Question(NamedTuple):
    messages: list[dict[str, str]]
    notation: Notation
    separator: str

    def answer(self, values: Floats) -> str:
        """The right answer's text, were `values` the future."""
        return self.separator.join(self.notation.write(values))


def passages_of(case: Case, style: PromptStyle) -> list[Passage]:
    """The text that a prompt would show with no budget, oldest first."""
    first = len(case) - style.note_steps
    recent = [Passage(max(n.step, 0), n.text) for n in case.notes if n.step >= first]
    return recent + [Passage(None, case.text)] * bool(case.text)


def ask(case: Case, passages: Sequence[Passage], style: PromptStyle) -> Question:
    seen = case.values[~np.isnan(case.values)][-SCALE_STEPS:]
    if style.style == "compact":
        notation = _compact_notation(seen, case.horizon)
        system, user, separator = "Forecast.", _compact(case, passages, style, notation), ","
    else:
        notation = own_notation(seen, case.horizon)
        system, user, separator = SYSTEM, _published(case, passages, style, notation), ", "
    messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
    return Question(messages, notation, separator)


def _compact_notation(seen: Floats, horizon: int) -> Notation:
    # A constant series is written in hundredths of itself, so that no answer changes its sign.
    unit = mean_and_deviation(seen)[1] / (POINTS if np.ptp(seen) else 2 * LEVEL)
    return Notation(
        seen[-1] - LEVEL * unit, unit, Numbers(horizon, digits=2, decimals=0, negative=False)
    )


def own_notation(seen: Floats, horizon: int) -> Notation:
    """The series' own units, unless those would take too many digits."""
    deviation, peak = mean_and_deviation(seen)[1], float(np.abs(seen).max())
    unit = 1.0 if deviation >= 1e-4 and peak < 1e13 else 10.0 ** math.floor(math.log10(peak))
    seen, deviation = seen / unit, deviation / unit
    most = min(max(SIGNIFICANT - 1 - math.floor(math.log10(deviation)), 0), 15)
    exact = (d for d in range(most) if np.abs(seen.round(d) - seen).max() < 1e-4 * deviation)
    digits = len(str(int(peak / unit))) + 2  # room for a hundredfold rise
    return Notation(0.0, unit, Numbers(horizon, digits=digits, decimals=next(exact, most)))


def _compact(
    case: Case, passages: Sequence[Passage], style: PromptStyle, notation: Notation
) -> str:
    lines = [",".join(notation.write(case.values[-style.values :]))]
    for step, text in passages:
        age = 0 if step is None else len(case) - 1 - step
        lines.append(f"({age} ago) {text}" if age else text)
    return "\n".join(lines)


def _published(
    case: Case, passages: Sequence[Passage], style: PromptStyle, notation: Notation
) -> str:
    values = notation.write(case.values[-style.values :])
    name = f" of {case.label}" if case.label else ""
    unit = "" if notation.unit == 1 else f", in units of {notation.unit:.0e}"
    parts = [f"The last {len(values)} values{name}{unit}, oldest first:\n{', '.join(values)}"]

    first, end = max(len(case) - style.note_steps, 0), len(case) + case.horizon
    dated = style.dates and case.times is not None
    times = list(case.times[first:end].astype(str)) if dated else []
    if dated or any(step is not None for step, _ in passages):
        lines = [f"The last {len(case) - first} steps, with their notes:"]
        for step, value in enumerate(notation.write(case.values[first:]), start=first):
            notes = [text for at, text in passages if at == step]
            when = times[step - first] if dated else f"t{step + 1 - len(case):+d}"
            lines.append(" | ".join([f"{when}: {value}", *notes]))
        parts.append("\n".join(lines))
    parts += [f"Context: {text}" for step, text in passages if step is None]
    span = f", {times[-case.horizon]} to {times[-1]}" if dated else ""
    parts.append(
        f"Forecast the next {case.horizon} values{span}. "
        f"Answer with exactly {case.horizon} comma-separated numbers."
    )
    return "\n\n".join(parts)
