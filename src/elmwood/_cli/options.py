"""Options that several commands share, each group declared once as a dataclass or function."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from elmwood._cli.choices import METRICS, MODELS
from elmwood._data.readers.options import Layout, Roles

if TYPE_CHECKING:
    ModelName = str
    MetricName = str
else:
    ModelName = StrEnum("ModelName", list(MODELS))
    MetricName = StrEnum("MetricName", list(METRICS))

Data = Annotated[
    str, Argument(metavar="DATA", help="A file or folder, - for standard input, or example:NAME.")
]
ModelFile = Annotated[str, Argument(metavar="MODEL", help="A saved model.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Report = Annotated[
    str | None, Option(metavar="FILE.html", help="Also write a page about the model.")
]
SkipUnlabelled = Annotated[
    bool, Option("--skip-unlabelled", help="Leave out rows whose target is missing.")
]
Columns = list[str] | None
MetricOption = Annotated[
    MetricName | None,
    Option(metavar="NAME", help=f"One of {', '.join(METRICS)}. Default: accuracy or r2."),
]


def column_option(text: str) -> Any:
    return Option(metavar="COLUMN", help=text)


def _roles(
    target: Annotated[
        Columns,
        column_option(
            "What to predict: a name, first, last or a position from 1. Repeat it for several. "
            "Default: a column named target, label or class, else the last."
        ),
    ] = None,
    task: Annotated[
        Literal["classify", "regress"] | None, Option(help="Default: judged from the target.")
    ] = None,
    ignore: Annotated[Columns, column_option("Leave a column out.")] = None,
    number: Annotated[Columns, column_option("Read a column as numbers.")] = None,
    category: Annotated[Columns, column_option("Read a column as categories.")] = None,
    exact: Annotated[Columns, column_option("Read as categories, spelled exactly.")] = None,
    date: Annotated[Columns, column_option("Read a column as dates.")] = None,
    skip_unlabelled: SkipUnlabelled = False,
    group: Annotated[str | None, column_option("Hold out whole groups, such as patients.")] = None,
    time: Annotated[str | None, column_option("Score on later rows than were trained on.")] = None,
) -> Roles:
    if group is not None and time is not None:
        raise ValueError("Rows are held out by --group or by --time. Choose one.")
    kinds = (ignore or (), number or (), category or (), exact or (), date or ())
    return Roles(target or (), task, *kinds, skip_unlabelled, group, time)


@dataclass(frozen=True)
class Trials:
    metric: MetricOption = None
    repeats: Annotated[
        int, Option(min=1, max=1000, metavar="N", help="Score N times, for a mean and deviation.")
    ] = 1
    seed: Annotated[
        int, Option(min=0, max=2**32 - 1, metavar="N", help="Seeds models and splits.")
    ] = 0

    @property
    def seeds(self) -> list[int]:
        return [(self.seed + trial) % 2**32 for trial in range(self.repeats)]


@dataclass(frozen=True)
class ConstraintOptions:
    rising: Annotated[Columns, column_option("Prove that the prediction rises with it.")] = None
    falling: Annotated[Columns, column_option("Prove that the prediction falls with it.")] = None
    constraint: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="Another constraint to prove, such as 'Bounded(0, 100)'."),
    ] = None


@dataclass(frozen=True)
class Scale:
    stream: Annotated[
        bool, Option("--stream", help="Read DATA in parts, even if it fits in memory.")
    ] = False
    checkpoint: Annotated[
        str | None, Option(metavar="FOLDER", help="Keep progress here, and resume from it.")
    ] = None
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Train on this Dask cluster's workers.")
    ] = None


@dataclass(frozen=True)
class ExtraColumns:
    proba: Annotated[bool, Option("--proba", help="Add each class's probability.")] = False
    rule: Annotated[bool, Option("--rule", help="Add a fuzzy model's deciding rule.")] = False
    interval: Annotated[
        float | None,
        Option(metavar="SHARE", help="Add intervals that cover this share, such as 0.9."),
    ] = None
    outside: Annotated[
        bool, Option("--outside", help="Mark rows outside the training or certified ranges.")
    ] = False
    keep: Annotated[Columns, column_option("Copy a column of DATA into the output.")] = None


def _layout(
    separator: Annotated[
        str | None, Option(metavar="MARK", help="One character, tab or space.")
    ] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="Such as cp1252.")] = None,
    header: Annotated[bool | None, Option(help="Whether a row holds names.")] = None,
    skip: Annotated[
        int | None, Option(min=0, metavar="N", help="How many lines lie above the table.")
    ] = None,
    sheet: Annotated[
        str | None,
        Option(metavar="NAME", help="A workbook's sheet, or a MAT file's variables: X,y."),
    ] = None,
    decimal_comma: Annotated[
        bool | None, Option("--decimal-comma/--decimal-point", help="How to read 1,234.")
    ] = None,
    day_first: Annotated[
        bool | None, Option("--day-first/--month-first", help="How to read 01/02/2024.")
    ] = None,
    missing: Annotated[
        list[str] | None, Option(metavar="TEXT", help="A further cell that means a missing value.")
    ] = None,
) -> Layout:
    return Layout(separator, encoding, header, skip, sheet, decimal_comma, day_first, missing or ())


_GROUPS: dict[type, Callable[..., Any]] = {
    Roles: _roles,
    Layout: _layout,
    **{group: group for group in (ConstraintOptions, ExtraColumns, Scale, Trials)},
}


def command(app: typer.Typer, name: str) -> Callable[[Callable[..., None]], None]:
    """Add a command, in which a parameter of a type in `_GROUPS` stands for its options."""

    def add(function: Callable[..., None]) -> None:
        parameters = inspect.signature(function).parameters.values()
        groups = {p.name: _GROUPS[p.annotation] for p in parameters if p.annotation in [*_GROUPS]}
        members = {key: inspect.signature(group).parameters for key, group in groups.items()}

        @functools.wraps(function)
        def run(**given: Any) -> None:
            from elmwood._cli.terminal import plain_failures

            with plain_failures():
                for key, group in groups.items():
                    given[key] = group(**{member: given.pop(member) for member in members[key]})
                function(**given)

        flat = [
            member.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for parameter in parameters
            for member in members.get(parameter.name, {"": parameter}).values()
        ]
        vars(run)["__signature__"] = inspect.Signature(flat)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
        app.command(name)(run)

    return add
