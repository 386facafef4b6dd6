"""Series as images: eight methods, each drawn, resized and standardised in one pass."""

from tsrt.ops.imaging import checks
from tsrt.ops.imaging.heatmaps import invert_mvh, invert_uvh
from tsrt.ops.imaging.image import METHODS, to_image
from tsrt.ops.imaging.period import dominant_period

__all__ = ["METHODS", "checks", "dominant_period", "invert_mvh", "invert_uvh", "to_image"]
