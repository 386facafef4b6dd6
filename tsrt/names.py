"""Names that are needed before torch, or the feature that they belong to, is imported."""

from typing import Literal

DEFAULT_FORECASTER = "amazon/chronos-2"
ImagingMethod = Literal["line", "uvh", "mvh", "stft", "wavelet", "filterbank", "gaf", "rp"]

# The tsrt_kind of saved folders.
ALIGN = "ts-align"
CLASSIFIER = "image-classifier"
CONTEXT = "context-forecaster"
VISION = "vision-forecaster"
