"""What every format gives back."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Exported:
    """`notes` say how to feed the file. `warnings` say where its results will not be ours."""

    content: bytes
    notes: list[str]
    warnings: list[str] = field(default_factory=list)


class NotExactError(ValueError):
    """The format cannot hold the model. The message is the reason."""
