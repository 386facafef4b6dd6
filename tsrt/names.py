"""Names that the commands need before torch is imported."""

from typing import Literal

DEFAULT_FORECASTER = "amazon/chronos-2"
ImagingMethod = Literal["line", "uvh", "mvh", "stft", "wavelet", "filterbank", "gaf", "rp"]
