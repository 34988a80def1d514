"""Every tuning value of growth."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    max_rows: int = 65536
    branch_and_bound_features: int = 3


TUNING = Tuning()
