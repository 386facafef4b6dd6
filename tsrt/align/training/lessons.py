"""What the stages share: series, questions and captions drawn from seeds alone, and validation."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from tsrt.align.encoding import Encoding, encode, project
from tsrt.align.language import Caption, Question, Windows, draw_caption, draw_questions, synthetic
from tsrt.align.language.matching import named_channels
from tsrt.align.metrics import METRICS, Channels, select_metrics
from tsrt.align.projector import SoftTokens
from tsrt.align.prompts import Prompter
from tsrt.align.training.recipe import LanguageConfig, Recipe
from tsrt.embed.encoder import Encoder
from tsrt.errors import InputError
from tsrt.llm import Chat, Constraint, LocalLLM
from tsrt.models.checkpoints import checksum
from tsrt.training.checkpoints import fingerprint
from tsrt.training.language import LanguageObjective
from tsrt.training.objective import Draw, derive_seed
from tsrt.training.replica import Replica
from tsrt.training.scoring import joined_prompt

LEVELS = ("univariate", "bivariate", "multivariate", "caption")  # the curriculum adds them in turn
ATTEMPTS = 200


@dataclass(frozen=True, eq=False)
class Lesson:
    series: Channels
    encoding: Encoding


class Task(NamedTuple):
    lesson: Lesson
    asked: Question | Caption
    donor: Lesson | None = None  # in a drill, the series that the cue and the answer are of

    @property
    def prompt(self) -> str:
        return self.asked.text if isinstance(self.asked, Question) else self.asked.prompt

    @property
    def answer(self) -> str:
        return self.asked.answer if isinstance(self.asked, Question) else self.asked.text

    @property
    def constraint(self) -> Constraint | None:
        return self.asked.constraint() if isinstance(self.asked, Question) else None

    def score(self, text: str) -> float:
        asked = self.asked
        return asked.score(text) if isinstance(asked, Question) else asked.reward(text)


class Teacher:
    """Draws what is to be learnt. The frozen encoder is its own, so no checkpoint holds it."""

    def __init__(
        self, recipe: Recipe, encoder: Encoder, tokenizer: Any, windows: Windows | None
    ) -> None:
        self.recipe, self.metrics = recipe, select_metrics(recipe.data.metrics)
        self._encoder, self.windows = encoder, windows
        self.tokenizer, self.prompter = tokenizer, Prompter(Chat(tokenizer))
        files = windows.files if windows else []
        self.checksum = fingerprint(encoder.model.parameters())
        self.identity = {
            "[data]": dataclasses.asdict(recipe.data),
            "order of tasks": recipe.schedule,
            "encoder's checksum": self.checksum,
            "files' checksum": [
                checksum(x for s in file for x in (s.values, np.array(s.names))) for file in files
            ],
        }

    def encoder(self, replica: Replica) -> Encoder:
        """On this process's own device, which is known only once a stage has started."""
        if self._encoder.device != replica.device:
            self._encoder = Encoder(self._encoder.model, replica.device, replica.config.precision)
        return self._encoder

    def series(self, rng: np.random.Generator) -> Channels:
        data, windows = self.recipe.data, self.windows
        draw = windows.draw if windows and rng.random() < data.from_files else synthetic
        return draw(rng, (data.shortest, data.longest), data.max_channels)

    def tasks(self, draws: Sequence[Draw], replica: Replica) -> list[Task]:
        """A new series for each draw, encoded once for all its questions and rollouts."""
        config, levels = replica.config, list(LEVELS)
        assert isinstance(config, LanguageConfig)
        if self.recipe.schedule == "curriculum" and draws:
            levels = levels[: 1 + len(LEVELS) * draws[0].step // config.steps]
        drawn = [self._draw(np.random.default_rng(draw.seed), config, levels) for draw in draws]
        series = [one for one, _ in drawn]
        lessons = map(Lesson, series, encode(self.encoder(replica), series))
        return [
            Task(lesson, x) for lesson, (_, own) in zip(lessons, drawn, strict=True) for x in own
        ]

    def _draw(
        self, rng: np.random.Generator, config: LanguageConfig, levels: Sequence[str]
    ) -> tuple[Channels, list[Question | Caption]]:
        keys = [key for key in self.metrics if METRICS[key].kind in levels] or self.metrics
        for _ in range(ATTEMPTS):
            series = self.series(rng)
            asked: list[Question | Caption] = [*draw_questions(series, rng, config.questions, keys)]
            if "caption" in levels and rng.random() < config.captions:
                caption = draw_caption(series, rng, keys)
                asked += [caption] if caption.facts else []
            if asked:
                return series, asked
        raise InputError(
            f"None of {ATTEMPTS} series had a value for {', '.join(keys)}. "
            "Raise max_channels, or add univariate metrics."
        )

    def prompts(
        self, model: Any, tasks: Sequence[Task]
    ) -> tuple[list[tuple[Tensor, ...]], dict[Lesson, SoftTokens]]:
        lessons = list(dict.fromkeys(x for task in tasks for x in (task.lesson, task.donor) if x))
        found = project(model.projector, [lesson.encoding for lesson in lessons])
        tokens, prompter = dict(zip(lessons, found, strict=True)), self.prompter
        # Runs that are the very same tensors are computed once.
        start = cache(lambda lesson: prompter.series(lesson.series, tokens[lesson]))
        question, prompts = cache(prompter.question), []
        for task in tasks:
            if task.donor and isinstance(task.asked, Question):
                cue = prompter.cue(tokens[task.donor], task.asked.fact.channels)
            else:
                named = named_channels(task.prompt, task.lesson.series.names)
                cue = prompter.cue(tokens[task.lesson], named)
            prompts.append((*start(task.lesson), question(task.prompt), *cue))
        return prompts, tokens

    def validate(self, objective: LanguageObjective, sampler: LocalLLM | None = None) -> None:
        """Log the scores of greedy answers, on series that are the same in every stage."""
        replica = objective.replica
        config = replica.config
        assert isinstance(config, LanguageConfig)
        if not config.validation_series:
            return
        seeds = [derive_seed(self.recipe.seed, 7, i) for i in range(config.validation_series)]
        draws = [Draw(0, seed, config.steps) for seed in replica.share(seeds)]
        tasks = self.tasks(draws, replica)
        with objective.evaluating() as model:
            prompts = [joined_prompt(model.llm, runs) for runs in self.prompts(model, tasks)[0]]
            if sampler:
                sampler.refresh(model.llm)
            sampler = sampler or LocalLLM(
                model.llm, self.tokenizer, replica.device, config.precision
            )
            answers = sampler.sample(
                prompts,
                max_tokens=config.max_tokens,
                temperature=0,
                constraint=[task.constraint for task in tasks],
                progress=False,
            )
        for task, drawn in zip(tasks, answers, strict=True):
            score, asked = task.score("".join(drawn.texts)), task.asked
            replica.metrics.add("score", score)
            replica.metrics.add(
                asked.metric.key if isinstance(asked, Question) else "caption", score
            )
