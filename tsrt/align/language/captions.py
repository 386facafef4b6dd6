"""Captions with exact numbers, and their reward."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tsrt.align.language.checks import Check, check_caption
from tsrt.align.language.questions import gaussian, is_worth_asking, spell
from tsrt.align.language.wordings import HELD_OUT_PROMPTS, TRAINING_PROMPTS, phrase, pick
from tsrt.align.metrics import CORE, METRICS, Channels, Fact

CAPTION_PROMPT = TRAINING_PROMPTS[0]
CAPTIONED_CHANNELS = 4
_OF_A_LONE_CHANNEL = ("mean", "std", "trend", "autocorrelation", "max_position")
_OF_EACH_CHANNEL = ("mean", "trend")


@dataclass(frozen=True)
class Caption:
    """What a caption of `series` should state."""

    prompt: str
    series: Channels
    facts: tuple[Fact, ...]

    @property
    def text(self) -> str:
        """The text to learn."""
        return " ".join(f"The {phrase(fact)} is {spell(fact)}." for fact in self.facts)

    def errors(self, checks: Sequence[Check]) -> list[float]:
        """The error of each due fact that is stated. Only its first statement counts."""
        first = {check.fact.topic: check.error for check in reversed(checks) if check.fact}
        return [first[fact.topic] for fact in self.facts if fact.topic in first]

    def reward(self, text: str) -> float:
        """A soft F1, from 0 to 1: due facts earn their Gaussian scores, and all text costs.

        Silence earns nothing. A repeat, a second guess, another fact or filler only adds cost, as
        does text at over twice the reference's length.
        """
        checks = check_caption(self.series, text)
        if not checks or not self.facts:
            return 0.0
        earned = float(gaussian(self.errors(checks)).sum())
        statements = max(len(checks), len(self.facts) * len(text) / (2 * len(self.text)))
        return 2 * earned / (statements + len(self.facts))


def draw_caption(
    series: Channels,
    rng: np.random.Generator,
    metrics: Iterable[str] = CORE,
    held_out: bool = False,
) -> Caption:
    """Only the prompt is random, so that a model can know which facts are due."""
    width, allowed = len(series.names), set(metrics)
    due: list[tuple[str, tuple[int, ...]]] = [
        (key, (channel,))
        for channel in range(min(width, CAPTIONED_CHANNELS))
        for key in (_OF_A_LONE_CHANNEL if width == 1 else _OF_EACH_CHANNEL)
    ]
    if width > 1:
        due.append(("correlation", (0, 1)) if width == 2 else ("mean_correlation", ()))
    facts = (Fact(series, METRICS[key], channels) for key, channels in due if key in allowed)
    prompt = pick(rng, HELD_OUT_PROMPTS if held_out else TRAINING_PROMPTS)
    return Caption(prompt, series, tuple(filter(is_worth_asking, facts)))


def balanced(reward: float, well_formed: bool) -> float:
    """PATRA's balance: any task's reward mapped from [0, 1] onto [0, 2], plus a format reward."""
    return 2 * reward + well_formed
