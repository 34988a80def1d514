"""What happened while a layer grew."""

from dataclasses import dataclass

from elmwood._arrays.backend import Array


@dataclass(frozen=True, eq=False)
class Growth:
    """`sizes` and `errors` are each round's node count and held-out loss, which starts at 1.

    `shift` is what the outliers add to a typical row's scores, and `is_swamped` if that is more
    than the whole range of the other targets.
    """

    loss: str
    n_rows: int
    n_models: int
    sizes: Array
    errors: Array
    n_grown: int
    n_blended: int
    blend_share: float
    n_outliers: int = 0
    n_outlier_nodes: int = 0
    shift: Array | None = None
    is_swamped: bool = False

    def describe(self, n_nodes: int) -> list[str]:
        models = f", as the mean of {self.n_models} models" if self.n_models > 1 else ""
        blended = f"  {self.n_blended:,} nodes on all features joined, at {self.blend_share:.0%}"
        return [
            f"Growth: {len(self.sizes) - 1} rounds on {self.n_rows:,} rows{models}",
            f"  Held-out {self.loss} loss was least at {self.n_grown:,} nodes: "
            f"{self.errors[1:].min():.1%} of the loss with none",
            f"  Pruning removed {self.n_grown + self.n_blended + self.n_outlier_nodes - n_nodes:,}",
            *[blended] * bool(self.n_blended),
        ]
