from dataclasses import dataclass


@dataclass(frozen=True)
class Config:
    """MOMENT's sizes. The defaults are those of AutonLab/MOMENT-1-base."""

    width: int = 768
    layers: int = 12
    heads: int = 12
    head_width: int = 64
    hidden: int = 2048
    norm_eps: float = 1e-6
    buckets: int = 32  # T5's relative bias has one value for each bucket of distances
    max_distance: int = 128
    patch: int = 8
    context_length: int = 512

    def __post_init__(self) -> None:
        if bad := [name for name, value in vars(self).items() if not value > 0]:
            raise ValueError(f"{bad[0]} must be positive")
        if self.context_length % self.patch:
            raise ValueError("a window must hold whole patches")
        if not 0 < self.buckets // 4 < self.max_distance:
            raise ValueError("the relative bias needs 4 buckets, and a distance past their quarter")

    @property
    def window(self) -> int:
        """The most patches that attend to one another."""
        return self.context_length // self.patch


SMALL = Config(width=512, layers=8, heads=6, hidden=1024)
BASE = Config()
LARGE = Config(width=1024, layers=24, heads=16, hidden=2816)
