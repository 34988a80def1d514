"""What happened while a layer grew."""

from dataclasses import dataclass

from elmwood._arrays.backend import Array
from elmwood._records import record


@record("growth")
@dataclass(frozen=True, eq=False)
class Growth:
    """`sizes` and `errors` are each round's node count and held-out loss, which starts at 1."""

    loss: str
    n_rows: int
    n_models: int
    sizes: Array
    errors: Array
    n_grown: int
    n_blind: int
    blind_share: float

    def describe(self, n_nodes: int) -> list[str]:
        models = f", as the mean of {self.n_models} models" if self.n_models > 1 else ""
        blind = f"  {self.n_blind:,} blind nodes were added, with {self.blind_share:.0%} of the say"
        return [
            f"Growth: {len(self.sizes) - 1} rounds on {self.n_rows:,} rows{models}",
            f"  Held-out {self.loss} loss was least at {self.n_grown:,} nodes: "
            f"{self.errors[1:].min():.1%} of the loss with none",
            f"  Pruning removed {self.n_grown + self.n_blind - n_nodes:,}",
            *[blind] * bool(self.n_blind),
        ]
