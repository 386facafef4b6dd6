"""The ImageClassifier: a scikit-learn estimator over a vision backbone."""

from collections.abc import Sequence
from dataclasses import fields
from os import PathLike
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from tsrt.classify.fitting import Design, fit
from tsrt.classify.inputs import check_labels, encode_labels, make_cases
from tsrt.classify.network import Network
from tsrt.classify.running import Packed, Runner, load_runner
from tsrt.data.tasks import Floats
from tsrt.errors import InputError, require_extra

require_extra("vision", "sklearn")

from sklearn import exceptions  # noqa: E402
from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402


class NotFittedError(InputError, exceptions.NotFittedError):
    """Both tsrt's refusal and scikit-learn's."""


class ImageClassifier(ClassifierMixin, BaseEstimator):
    """Draws each series, reads the images with a frozen backbone, and fits a ridge head.

    X is an array [cases, time] or [cases, channels, time], or a list of cases of any lengths. NaN
    is missing. Threads may share a fitted one.

    Args:
        model: a ViT, MAE, Swin or SimMIM checkpoint, by hub name or folder.
        methods: one or several of `to_image`'s methods; "area", a filled line plot on the scale
            of the training cases; and "scalogram", wavelets at scales that suit their length.
        size: the images' side, or (height, width). By default half the model's own, and at most
            64 where no training case has more than 224 steps.
        layers: after how many blocks tokens are read: one count or several. By default half.
        pooled: average neighbouring tokens, which tolerates shifts. False keeps every token.
        max_channels: past this many, that many principal components are drawn. None draws all.
        progress: show a bar on a terminal, once the work has taken a second.

    Attributes:
        classes_, n_channels_: what it was fitted on.
        n_images_: how many images a case makes.
        leave_one_out_score_: the training cases' accuracy, each by a head fitted on the others.
        alpha_: the ridge penalty. This and the score are set by `fit`, and are not saved.
    """

    def __init__(
        self,
        model: str | PathLike[str] = Design.model,
        *,
        methods: str | Sequence[str] = Design.methods,
        size: int | tuple[int, int] | None = Design.size,
        layers: int | Sequence[int] | None = Design.layers,
        pooled: bool = Design.pooled,
        max_channels: int | None = Design.max_channels,
        device: str | torch.device = "auto",
        precision: str = "auto",
        progress: bool = True,
    ) -> None:
        self.model, self.methods, self.size, self.layers = model, methods, size, layers
        self.pooled, self.max_channels = pooled, max_channels
        self.device, self.precision, self.progress = device, precision, progress

    @classmethod
    def from_pretrained(
        cls,
        name: str | PathLike[str],
        device: str | torch.device = "auto",
        precision: str = "auto",
        *,
        revision: str | None = None,
    ) -> Self:
        """Open a classifier that was fitted, tuned or exported."""
        runner = load_runner(name, device, precision, revision)
        return cls(name, device=device, precision=precision)._adopt(runner)

    @classmethod
    def from_network(
        cls, network: Network, device: str | torch.device = "auto", precision: str = "auto"
    ) -> Self:
        """Wrap a trained module. Wrap it again after changing its weights."""
        return cls(device=device, precision=precision)._adopt(Packed(network, device, precision))

    def save_pretrained(self, folder: str | PathLike[str]) -> None:
        """Write the backbone, the head, the classes and the scales as one folder."""
        self._fitted().save(folder)

    def fit(self, X: Any, y: Any) -> Self:
        cases = make_cases(X)
        classes, codes = encode_labels(y, len(cases))
        design = Design(**{field.name: getattr(self, field.name) for field in fields(Design)})
        done = fit(cases, classes, codes, design, self.device, self.precision, self.progress)
        self.runner_: Runner = done.runner
        self.alpha_ = done.penalty
        self.leave_one_out_score_ = float(np.mean(done.left_out.argmax(1) == codes))
        return self

    def predict_proba(self, X: Any, *, progress: bool | None = None) -> Floats:
        """[cases, classes], in the order of `classes_`."""
        show = self.progress if progress is None else progress
        return self._fitted().probabilities(make_cases(X, self.n_channels_), show)

    def predict(self, X: Any) -> NDArray[Any]:
        return self.classes_[self.predict_proba(X).argmax(1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of cases that get their own label."""
        cases = make_cases(X, self.n_channels_)
        labels = check_labels(y, len(cases))
        if (labels.dtype.kind == "U") != (self.classes_.dtype.kind == "U"):
            raise InputError(
                f"y has labels such as {labels[0].item()!r}, and the classes are such as "
                f"{self.classes_[0].item()!r}. Give text for text, or numbers for numbers."
            )
        found = self.classes_[self._fitted().probabilities(cases, self.progress).argmax(1)]
        return float(np.average(found == labels, weights=sample_weight))

    @property
    def classes_(self) -> NDArray[Any]:
        return self._fitted().classes

    @property
    def n_channels_(self) -> int:
        return self._fitted().drawing.channels

    @property
    def n_images_(self) -> int:
        return self._fitted().drawing.views

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags

    def _fitted(self) -> Runner:
        if not hasattr(self, "runner_"):
            raise NotFittedError("This classifier is not fitted. Call fit, or from_pretrained.")
        return self.runner_

    def _adopt(self, runner: Runner) -> Self:
        """Take a runner, and the parameters under which a clone would draw and read as it does."""
        self.runner_, self.methods, self.size = runner, runner.drawing.methods, runner.drawing.size
        components = runner.drawing.components
        self.max_channels = None if components is None else len(components)
        if isinstance(runner, Packed):
            encoder = runner.network.encoder
            self.layers = encoder.taps or len(encoder.backbone.config.stages)
            self.pooled = bool(encoder.grids)
        return self
