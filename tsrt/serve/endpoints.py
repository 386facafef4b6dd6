"""What each endpoint does: a checked request becomes items for a batcher, and results an answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from tsrt.align.language import CAPTION_PROMPT
from tsrt.align.ts_align import ANSWER_TOKENS, TSAlign
from tsrt.classify.exported import ExportedRunner
from tsrt.classify.inputs import make_cases as make_classifier_cases
from tsrt.context.cases import MAX_HORIZON as TEXT_HORIZON
from tsrt.context.cases import Context
from tsrt.data.tasks import Floats, Task, make_tasks
from tsrt.embed.cases import make_cases
from tsrt.errors import InputError, collecting_warnings
from tsrt.forecast.quantiles import check_levels
from tsrt.forecast.vision.backbone import VisionBackbone
from tsrt.serve import schemas, work
from tsrt.serve.config import Limits
from tsrt.serve.refusals import Refusal, check_limit

if TYPE_CHECKING:
    from tsrt.align.answers import Answer
    from tsrt.classify.classifier import ImageClassifier
    from tsrt.context.forecaster import ContextForecaster
    from tsrt.embed.encoder import Encoder
    from tsrt.forecast.forecaster import Forecaster

# A language model takes seconds, so its work has a queue of its own and holds up no other.
NUMBERS, LANGUAGE = "numbers", "language"
_SPLIT = "Send them in several requests"


@dataclass(frozen=True)
class Call:
    """Requests whose calls are equal share batches."""

    function: Callable[[list[Any], Any], Sequence[Any]]
    options: Hashable = None

    def __call__(self, items: list[Any]) -> Sequence[Any]:
        return self.function(items, self.options)


class Options(NamedTuple):
    prediction_length: int
    quantile_levels: tuple[float, ...]
    context_length: int
    allow_negative: bool


class Plan(NamedTuple):
    queue: str
    call: Call
    items: Sequence[Any]
    costs: list[int]
    answer: Callable[[list[Any]], dict[str, Any]]


class Endpoint(ABC):
    name: ClassVar[str]
    request: ClassVar[type[schemas.Body]]
    answer: ClassVar[type[schemas.Answer]]
    queue = NUMBERS  # if this one is full, the body is not read

    def __init__(self, model: Any, limits: Limits) -> None:
        self.model, self.limits, self.path = model, limits, f"/v1/{self.name}"

    @abstractmethod
    def plan(self, request: Any) -> Plan:
        """Check a request against the limits and the model."""

    def examples(self, values: list[float]) -> list[dict[str, Any]]:
        """Requests that warm the model up."""
        return [{"series": [values]}]

    def _check_shapes(self, shapes: list[tuple[int, int]], ahead: int = 0) -> None:
        limits = self.limits
        check_limit("series", len(shapes), "series", limits.series, _SPLIT)
        for index, (channels, length) in enumerate(shapes):
            field = f"series[{index}]"
            check_limit(field, channels, "channels", limits.channels, "Send fewer")
            check_limit(field, length, "steps", limits.length, "Send the latest ones")
        values = sum(channels * (length + ahead) for channels, length in shapes)
        check_limit("series", values, "values", limits.values, _SPLIT)

    def _check_work(self, costs: list[int], result_values: int = 0) -> None:
        most, mend = max(costs), "Send fewer channels or steps, or ask for fewer"
        check_limit(f"series[{costs.index(most)}]", most, "patches", self.limits.patches, mend)
        check_limit("series", result_values, "values in the answer", self.limits.values, _SPLIT)

    def _texts(self, field: str, given: str | list[str], count: int) -> list[str]:
        texts = [given] if isinstance(given, str) else given
        check_limit(field, max(map(len, texts)), "characters", self.limits.text, "Shorten it")
        if isinstance(given, list) and len(given) != count:
            message = f"{field} has {len(given):,} texts for {count:,} series."
            raise Refusal(f"{message} Give one for each, or one string for all.", field)
        return texts * (count // len(texts))


class Forecast(Endpoint):
    """Forecast series, with their covariates and text if any."""

    name, request, answer = "forecast", schemas.ForecastRequest, schemas.ForecastAnswer
    model: "Forecaster"

    def __init__(
        self, model: "Forecaster", limits: Limits, reader: "ContextForecaster | None" = None
    ) -> None:
        super().__init__(model, limits)
        self.reader = reader

    def plan(self, request: schemas.ForecastRequest) -> Plan:
        horizon, levels = request.prediction_length, tuple(request.quantile_levels)
        check_limit("prediction_length", horizon, "steps", self.limits.horizon, "Ask for fewer")
        try:
            check_levels(levels, *self.model.backbone.level_range)
        except InputError as error:
            raise Refusal(str(error), "quantile_levels") from None
        self._check_shapes([_shape(series) for series in request.series], horizon)
        tasks, has_variates = make_tasks([_for_python(s) for s in request.series], horizon)
        length = self.model.steps_read(tasks, request.context_length)
        costs = [work.of_forecast(self.model, task, horizon, levels, length) for task in tasks]
        self._check_work(costs, len(tasks) * tasks[0].targets * horizon * len(levels))
        options = Options(horizon, levels, length, request.allow_negative)

        def stacked(results: Sequence[Floats]) -> Floats:
            return _finite(results) if has_variates else _finite(results)[:, 0]

        def answer(results: Sequence[Floats]) -> dict[str, Any]:
            return {"quantile_levels": levels, "forecasts": stacked(results)}

        if request.context is None:
            return Plan(NUMBERS, Call(self._run, options), tasks, costs, answer)

        def answer_with_trust(results: list[tuple[Floats, Floats]]) -> dict[str, Any]:
            forecasts, trust = zip(*results, strict=True)
            return answer(forecasts) | {"trust": stacked(trust)}

        if self.reader is None:
            raise Refusal("This server reads no text. Start it with --llm.", "context")
        check_limit("prediction_length", horizon, "steps with text", TEXT_HORIZON, "Ask for fewer")
        texts = self._texts("context", request.context, len(tasks))
        written = tasks[0].targets * horizon * work.WRITTEN_STEP
        costs = [
            cost + work.tokens(text) + written for cost, text in zip(costs, texts, strict=True)
        ]
        self._check_work(costs)
        items = list(zip(tasks, texts, strict=True))
        return Plan(LANGUAGE, Call(self._read, options), items, costs, answer_with_trust)

    def examples(self, values: list[float]) -> list[dict[str, Any]]:
        backbone = self.model.backbone
        window = backbone.plan.fixed if isinstance(backbone, VisionBackbone) else None
        target = [values] * (window.variates if window else 1)  # a tuned image has fixed rows
        with_covariate = {"target": target, "past_covariates": {"x": values[::-1]}}
        plain = {"series": [target, with_covariate], "prediction_length": 1}
        with_text = {"series": [target], "prediction_length": 1, "context": "As before."}
        return [plain] if self.reader is None else [plain, with_text]

    def _run(self, tasks: list[Task], options: Options) -> list[Floats]:
        return _by_task(self.model.predict_tasks(tasks, **options._asdict(), progress=False), tasks)

    def _read(self, items: list[tuple[Task, str]], options: Options) -> list[tuple[Floats, Floats]]:
        assert self.reader is not None
        tasks, contexts = [task for task, _ in items], [Context(text) for _, text in items]
        found = self.reader.predict_tasks(
            tasks, contexts=contexts, **options._asdict(), progress=False
        )
        return list(
            zip(_by_task(found.quantiles, tasks), _by_task(found.trust, tasks), strict=True)
        )


class Embed(Endpoint):
    """Embed series."""

    name, request, answer = "embed", schemas.EmbedRequest, schemas.EmbedAnswer
    model: "Encoder"

    def plan(self, request: schemas.EmbedRequest) -> Plan:
        self._check_shapes([_shape(case) for case in request.series])
        cases = make_cases(request.series, [f"series {i}" for i in range(len(request.series))])
        costs = [work.patches(len(case), case.shape[1], self.model.patch_length) for case in cases]
        channels = max(map(len, cases)) if request.pooling == "channel" else None
        self._check_work(costs, len(cases) * (channels or 1) * self.model.width)
        call = Call(self._run, channels)
        return Plan(NUMBERS, call, cases, costs, lambda r: {"embeddings": _finite(r)})

    def _run(self, cases: list[Floats], channels: int | None) -> Any:
        with collecting_warnings():  # each request was told of its own, by `make_cases`
            found = self.model.embed(cases, "channel" if channels else "mean", progress=False)
        # The case with the most channels may be in another batch.
        return (
            np.pad(found, [(0, 0), (0, channels - found.shape[1]), (0, 0)]) if channels else found
        )


class Classify(Endpoint):
    """Classify series."""

    name, request, answer = "classify", schemas.CasesRequest, schemas.ClassifyAnswer
    model: "ImageClassifier"

    def plan(self, request: schemas.CasesRequest) -> Plan:
        self._check_shapes([_shape(case) for case in request.series])
        # Unlike an encoder's, its channels of unequal lengths start together.
        cases = make_classifier_cases(request.series, self.model.n_channels_)
        images = self.model.n_images_ * work.IMAGE
        costs = [images + work.patches(len(case), case.shape[1], work.PATCH**2) for case in cases]
        self._check_work(costs, len(cases) * len(self.model.classes_))
        return Plan(NUMBERS, Call(self._run), cases, costs, self._answer)

    def examples(self, values: list[float]) -> list[dict[str, Any]]:
        runner = self.model.runner_
        if isinstance(runner, ExportedRunner):  # it may refuse any other length
            values = np.resize(values, runner.length).tolist()
        return [{"series": [[values] * self.model.n_channels_]}]

    def _run(self, cases: list[Floats], _: None) -> Any:
        return self.model.runner_.probabilities(cases, False)  # they are checked already

    def _answer(self, results: list[Floats]) -> dict[str, Any]:
        classes, probabilities = self.model.classes_, _finite(results)
        labels = classes[probabilities.argmax(axis=1)].tolist()
        return {"labels": labels, "classes": classes.tolist(), "probabilities": probabilities}


class Caption(Endpoint):
    """Describe series in words. Each figure stated is checked against its exact value."""

    name, queue = "caption", LANGUAGE
    request: ClassVar[type[schemas.Body]] = schemas.CaptionRequest
    answer: ClassVar[type[schemas.Answer]] = schemas.CaptionAnswer
    model: TSAlign

    def plan(self, request: schemas.CaptionRequest) -> Plan:
        return self._plan(request, [CAPTION_PROMPT] * len(request.series), "captions")

    def examples(self, values: list[float]) -> list[dict[str, Any]]:
        return [{"series": [values], "max_tokens": 1}]

    def _plan(self, request: schemas.CaptionRequest, questions: list[str], key: str) -> Plan:
        limits, names = self.limits, request.names
        most = request.max_tokens or min(ANSWER_TOKENS, limits.answer_tokens)
        check_limit("max_tokens", most, "tokens", limits.answer_tokens, "Ask for fewer")
        check_limit("names", sum(map(len, names or ())), "characters", limits.text, "Shorten them")
        self._check_shapes(shapes := [_shape(case) for case in request.series])
        if names and any(channels != len(names) for channels, _ in shapes):
            raise Refusal("Every series must have one channel for each of the names.", "names")
        if names and len({name for name in names if name.strip()}) < len(names):
            raise Refusal("Give each channel a name of its own, and no blank one.", "names")
        costs = [
            work.patches(*shape, self.model.tunnel.patch_length) + work.tokens(question) + most
            for shape, question in zip(shapes, questions, strict=True)
        ]
        self._check_work(costs, len(costs) * most)
        items = []
        for index, (case, question) in enumerate(zip(request.series, questions, strict=True)):
            try:
                items.append((self.model.check(case, question, names=names), question))
            except InputError as error:
                raise Refusal(f"series {index}: {error}", f"series[{index}]") from None
        call = Call(self._run, most)
        return Plan(LANGUAGE, call, items, costs, lambda r: {key: list(map(_statement, r))})

    def _run(self, items: list[Any], most: int) -> Any:
        cases, questions = zip(*items, strict=True)
        with collecting_warnings():  # each request was told of its own, by `check`
            found = self.model.ask_batch(cases, questions, max_tokens=most, progress=False)
        return [answer for (answer,) in found]


class Ask(Caption):
    """Answer a question about each series. Figures are checked against their exact values."""

    name, request, answer = "ask", schemas.AskRequest, schemas.AskAnswer

    def plan(self, request: Any) -> Plan:
        questions = self._texts("question", request.question, len(request.series))
        if not all(map(str.strip, questions)):
            raise Refusal("A question is blank.", "question")
        return self._plan(request, questions, "answers")

    def examples(self, values: list[float]) -> list[dict[str, Any]]:
        return []  # its model is warmed by Caption


def _statement(answer: "Answer") -> dict[str, Any]:
    """An exact value that is undefined is NaN, which is written as null."""
    keys = schemas.Check.model_fields
    checks = [{key: getattr(check, key) for key in keys} for check in answer.checks]
    return {"text": answer.text, "checks": checks}


def _by_task(rows: Floats, tasks: list[Task]) -> list[Floats]:
    return np.split(rows, np.cumsum([task.targets for task in tasks[:-1]], dtype=int))


def _shape(series: Any) -> tuple[int, int]:
    """Channels and steps, of a series as it was sent."""
    if isinstance(series, schemas.SeriesWithCovariates):
        channels, length = _shape(series.target)
        return channels + len(series.past_covariates or ()), length
    return (len(series), max(map(len, series))) if isinstance(series[0], list) else (1, len(series))


def _for_python(series: Any) -> Any:
    if not isinstance(series, schemas.SeriesWithCovariates):
        return series
    fields: dict[str, Any] = {"target": series.target}
    for key in "past_covariates", "future_covariates":
        # As objects, or NumPy would give every label the width of the longest.
        given = getattr(series, key) or {}
        fields[key] = {name: np.array(values, dtype=object) for name, values in given.items()}
    return fields


def _finite(results: Sequence[Any]) -> Any:
    """One array. JSON has no infinity, and a null in its place would pass for a result."""
    array = np.stack(results)
    if not (finite := np.isfinite(array)).all():
        index = np.argwhere(~finite)[0, 0]
        raise Refusal(f"series {index} overflows the model. Rescale it.", f"series[{index}]")
    return array
