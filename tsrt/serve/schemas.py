"""The bodies of requests and answers. No field names a model, a path or a URL."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag


def _form(value: Any) -> str:
    if isinstance(value, dict):
        return "<object>"
    return "<rows>" if isinstance(value, list) and value and isinstance(value[0], list) else "<row>"


def _by_form(wanted: str) -> Discriminator:
    return Discriminator(_form, custom_error_type="form", custom_error_message=wanted)


# Lists stop at their first fault, so a bad million numbers do not make a million errors.
_Filled = Field(min_length=1, fail_fast=True)
Row = Annotated[list[float | None], _Filled, Tag("<row>")]
Rows = Annotated[list[Annotated[list[float | None], _Filled]], _Filled, Tag("<rows>")]
Case = Annotated[Row | Rows, _by_form("Input should be [time] or [channels][time]")]
Texts = Annotated[
    Annotated[str, Tag("<one>")] | Annotated[list[str], _Filled, Tag("<each>")],
    Discriminator(lambda value: "<each>" if isinstance(value, list) else "<one>"),
]
_Cell = (
    Annotated[float, Tag("<number>")]
    | Annotated[str, Tag("<text>")]
    | Annotated[bool, Tag("<flag>")]
    | None
)
Covariates = dict[str, Annotated[list[_Cell], Field(fail_fast=True)]]


class Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class SeriesWithCovariates(Body):
    target: Case
    past_covariates: Covariates | None = None
    future_covariates: Covariates | None = None


Series = Annotated[
    Row | Rows | Annotated[SeriesWithCovariates, Tag("<object>")], Discriminator(_form)
]
_EXAMPLE = [[3, 5, 8, 6, 4, 6, 9, 7, 5, None, 10, 8]]


class ForecastRequest(Body):
    series: Annotated[list[Series], _Filled] = Field(
        description="Each is [time], [variates][time] or an object. null is a missing value.",
        examples=[_EXAMPLE],
    )
    prediction_length: int = Field(ge=1, examples=[4])
    quantile_levels: list[Annotated[float, Field(gt=0, lt=1)]] = Field(
        [0.1, 0.5, 0.9], min_length=1, max_length=1000
    )
    context: Texts | None = Field(
        None,
        description="A text for all series, or one for each. The server needs --llm.",
        examples=[None],
    )
    context_length: int | None = Field(None, ge=1, description="Use only the latest steps.")
    allow_negative: bool = Field(False, description="Let a series that touches zero go below it.")


class CasesRequest(Body):
    series: Annotated[list[Case], _Filled] = Field(
        description="Each is [time] or [channels][time]. null is a missing value.",
        examples=[_EXAMPLE],
    )


class EmbedRequest(CasesRequest):
    pooling: Literal["mean", "channel"] = Field("mean", description="channel keeps them apart.")


class CaptionRequest(CasesRequest):
    names: Annotated[list[str], _Filled] | None = Field(
        None, description="The channels' names, for every series.", examples=[None]
    )
    max_tokens: int | None = Field(None, ge=1, description="The longest answer; 192 by default.")


class AskRequest(CaptionRequest):
    question: Texts = Field(
        description="One for all series, or one for each.", examples=["Is there a trend?"]
    )


class Answer(BaseModel):
    warnings: list[str] = Field([], description="Repairs to the input; absent if there were none.")


class ForecastAnswer(Answer):
    quantile_levels: list[float]
    forecasts: list[list[list[float]]] | list[list[list[list[float]]]] = Field(
        description="[series][step][quantile], or [series][variate][step][quantile]."
    )
    trust: list[float] | list[list[float]] = Field(
        [], description="With context: the text's weight, from 0 to 1, for each target."
    )


class EmbedAnswer(Answer):
    embeddings: list[list[float]] | list[list[list[float]]] = Field(
        description="[series][width], or [series][channel][width]."
    )


class ClassifyAnswer(Answer):
    labels: list[str | float | bool]
    classes: list[str | float | bool]
    probabilities: list[list[float]] = Field(description="[series][class]")


class Check(BaseModel):
    """A figure that the model stated, beside its exact value."""

    text: str
    verdict: Literal["exact", "close", "miss", "unchecked"]
    label: str | None = Field(description="The metric that the text is about.")
    stated: float | str | None
    exact: float | str | None


class Statement(BaseModel):
    text: str
    checks: list[Check]


class AskAnswer(Answer):
    answers: list[Statement]


class CaptionAnswer(Answer):
    captions: list[Statement]


class Fault(BaseModel):
    message: str
    field: str | None = Field(examples=["series[3].target"])


class ErrorAnswer(BaseModel):
    error: Fault
