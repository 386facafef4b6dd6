"""Training a vision model to classify: one linear layer on all of a case's tokens."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tsrt.classify.classifier import ImageClassifier
from tsrt.classify.drawing import Drawing
from tsrt.classify.inputs import Codes, check_labels, encode_labels, make_cases
from tsrt.classify.network import Network
from tsrt.data.tasks import Floats
from tsrt.data.wording import listed
from tsrt.errors import InputError, warn
from tsrt.models.checkpoints import checksum
from tsrt.models.vision.checkpoint import Name, load_encoder
from tsrt.models.vision.tuning import ablated, unfreeze
from tsrt.study.fitting import NO_FOLDER, Run, Trained, fit, seeded
from tsrt.study.perturbations import Perturb
from tsrt.study.recipe import Recipe

MAX_TUNED_IMAGES = 256  # of one case, whose images all go through one backward pass
log = logging.getLogger(__name__)


class Classifying:
    """Labelled cases. `validation` of them choose the epoch; `test` is other cases and labels."""

    metric, default_model = "accuracy", "google/vit-base-patch16-224"
    defaults: ClassVar = {"tune": "mlp", "method": "line", "epochs": 30, "patience": 8}

    def __init__(
        self, X: Any, y: Any, *, validation: float = 0.2, test: tuple[Any, Any] | None = None
    ) -> None:
        self.cases = make_cases(X)
        self.classes, self.codes = encode_labels(y, len(self.cases))
        self.validates = _validation_cases(self.codes, validation)
        self.test_cases: list[Floats] = []
        self.test_labels = self.classes[:0]
        if test is not None:
            self.test_cases = make_cases(test[0], len(self.cases[0]))
            self.test_labels = check_labels(test[1], len(self.test_cases))
            if new := sorted(set(self.test_labels.tolist()) - set(self.classes.tolist())):
                warn(f"The test cases have classes that training lacks: {listed(new)}.")

    def identity(self) -> dict[str, Any]:
        return {
            "data checksum": checksum([*self.cases, self.codes]),
            "test checksum": checksum([*self.test_cases, self.test_labels.astype(str)]),
            "validation cases": int(self.validates.sum()),
        }

    def check(self, recipe: Recipe, context_length: int | None) -> None:
        if not self.test_cases:
            raise InputError("A study needs cases to test on. Give them as test (--test FILE).")
        if context_length is not None:
            raise InputError("A case is drawn whole, so there is no look-back. Leave it out.")
        self._check_images(recipe)

    def train(
        self, name: Name, recipe: Recipe, context_length: int | None = None, run: Run = NO_FOLDER
    ) -> Trained:
        recipe = recipe.with_defaults(**self.defaults)
        self._check_images(recipe)
        parts = [np.flatnonzero(side) for side in (~self.validates, self.validates)]
        cases = [[self.cases[index] for index in part] for part in parts]
        with seeded(recipe):
            backbone = ablated(load_encoder(name), str(recipe.tune))
            unfreeze(backbone, str(recipe.tune))
        side = backbone.config.image_size
        drawing = Drawing.fit(cases[0], (str(recipe.method),), (side, side))
        network = Network(backbone, drawing, self.classes)
        log.info(f"{len(parts[0]):,} cases to train on, and {len(parts[1]):,} to validate.")
        training, validation = (
            CaseExamples(own, self.codes[part], drawing)
            for own, part in zip(cases, parts, strict=True)
        )
        facts = {**self.identity(), "model": str(name)}
        trained = fit(network, training, validation, recipe, facts, run)
        classifier = ImageClassifier.from_network(network, recipe.device, recipe.precision)
        return replace(trained, model=classifier)

    def test(self, classifier: ImageClassifier, perturb: Perturb) -> tuple[dict[str, float], int]:
        """The share of the test cases that are labelled rightly, and their number."""
        found = classifier.predict([perturb(case) for case in self.test_cases])
        right = [a == b for a, b in zip(found.tolist(), self.test_labels.tolist(), strict=True)]
        return {"accuracy": float(np.mean(right))}, len(right)

    def _check_images(self, recipe: Recipe) -> None:
        channels = len(self.cases[0])
        if channels > MAX_TUNED_IMAGES and recipe.method != "mvh" and recipe.tune != "frozen":
            raise InputError(
                f"A case has {channels:,} channels, and tuning takes at most {MAX_TUNED_IMAGES} "
                "images a case. Use mvh, which draws them as one, or keep the backbone frozen."
            )


class CaseExamples:
    """Cases for the training loop. The loss is the cross-entropy."""

    def __init__(self, cases: Sequence[Floats], codes: Codes, drawing: Drawing) -> None:
        self.cases, self.codes, self.drawing = cases, torch.from_numpy(codes), drawing
        self.images = drawing.views

    def __len__(self) -> int:
        return len(self.cases)

    def inputs(self, indices: Sequence[int]) -> tuple[Tensor, ...]:
        return (self.drawing.draw([self.cases[index] for index in indices]),)

    def weight(self, indices: Sequence[int]) -> float:
        return len(indices)

    def scores(self, outputs: Tensor, indices: Sequence[int]) -> dict[str, Tensor]:
        codes = self.codes[list(indices)]
        right = (outputs.argmax(1) == codes).sum()
        # Few cases tie often. The Brier score parts them, and unlike the loss it is bounded.
        brier = (outputs.softmax(1) - F.one_hot(codes, outputs.shape[1])).square().sum()
        return {
            "loss": F.cross_entropy(outputs, codes, reduction="sum"),
            "accuracy": right,
            "cost": len(codes) - right + brier / (2 * len(self) + 1),
        }


def train_classifier(
    model: Name,
    X: Any,
    y: Any,
    recipe: Recipe | None = None,
    *,
    validation: float = 0.2,
    out: Name | None = None,
    resume: bool = False,
    progress: bool = True,
) -> Trained:
    """Tune a vision model on labelled cases, and keep the epoch that validates best.

    Args:
        X, y: as `ImageClassifier.fit` takes them.
        validation: the number of cases that choose the epoch, or below 1 their share.
        out: a folder for the result, and for the log and checkpoints on the way.
    """
    run = Run.into(out, resume, progress)
    task = Classifying(X, y, validation=validation)
    return run.save(task.train(model, recipe or Recipe(), None, run))


def _validation_cases(codes: Codes, amount: float) -> np.ndarray:
    """A mask that takes each class in proportion, and leaves one of each to train on."""
    is_number = isinstance(amount, Real) and not isinstance(amount, bool)
    if not is_number or not 0 < amount < 2**53 or (amount > 1 and amount % 1):
        raise InputError(
            f"validation must be a number of cases or a share below 1, not {amount!r}."
        )
    sizes = np.bincount(codes)
    spare = len(codes) - len(sizes)
    count = int(amount) if amount >= 1 else max(min(round(amount * len(codes)), spare), 1)
    if count > spare:
        raise InputError(
            f"{len(codes):,} cases in {len(sizes):,} classes leave {spare:,} to validate on, and "
            f"{count:,} are needed. Give more cases, or fit an ImageClassifier, which needs none."
        )
    shuffled = np.random.default_rng(0).permutation(len(codes))
    by_class = shuffled[codes[shuffled].argsort(kind="stable")]
    ranks = np.empty(len(codes))
    ranks[by_class] = np.arange(len(codes)) - np.repeat(sizes.cumsum() - sizes, sizes)
    turns = np.where(ranks + 1 < sizes[codes], (ranks + 0.5) / sizes[codes], np.inf)
    mask = np.zeros(len(codes), bool)
    mask[shuffled[turns[shuffled].argsort(kind="stable")[:count]]] = True
    return mask
