"""The commands and their options. Each imports its work only when it runs."""

from typing import Annotated

import typer
from typer import Option

import elmwood
from elmwood._cli.options import (
    Columns,
    ConstraintOptions,
    Data,
    ExtraColumns,
    Json,
    MetricOption,
    ModelFile,
    ModelName,
    Report,
    Scale,
    SkipUnlabelled,
    Trials,
    column_option,
    command,
)
from elmwood._data.readers.options import Layout, Roles

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"elmwood {elmwood.__version__}")
        raise typer.Exit


@app.callback()
def _elmwood(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train models on your tables in seconds. Try: elmwood fit example:digits"""


@command(app, "fit")
def _fit(
    *,
    data: Data,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="MODEL", help="Save the model here.")
    ] = None,
    model: Annotated[ModelName, Option(help="The kind of model.")] = "elm",
    roles: Roles,
    test: Annotated[
        str | None, Option(metavar="FILE", help="Score on this file, not on held-out rows.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A parameter of the model, as in Python."),
    ] = None,
    constraints: ConstraintOptions,
    trials: Trials,
    scale: Scale,
    report: Report = None,
    as_json: Json = False,
    layout: Layout,
) -> None:
    """Train on all rows, and report a score on rows not trained on."""
    from elmwood._cli.fit import fit

    fit(
        data,
        layout,
        roles,
        model_name=model,
        settings=settings or (),
        constraints=constraints,
        trials=trials,
        scale=scale,
        test_source=test,
        output=output,
        report=report,
        as_json=as_json,
    )


@command(app, "predict")
def _predict(
    *,
    model: ModelFile,
    data: Data,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="FILE", help="Write CSV, or Parquet if so named."),
    ] = None,
    extra: ExtraColumns,
    verbatim: Annotated[
        bool, Option("--verbatim", help="Put no ' before text that looks like a formula.")
    ] = False,
    layout: Layout,
) -> None:
    """Write a prediction for each row, as CSV on standard output."""
    from elmwood._cli.predict import predict

    predict(model, data, layout, output, extra, verbatim=verbatim)


@command(app, "evaluate")
def _evaluate(
    *,
    model: ModelFile,
    data: Data,
    target: Annotated[
        Columns, column_option("Where the true values are. Default: as in training.")
    ] = None,
    skip_unlabelled: SkipUnlabelled = False,
    metric: MetricOption = None,
    as_json: Json = False,
    layout: Layout,
) -> None:
    """Score a saved model on a table that holds the true values."""
    from elmwood._cli.saved import evaluate

    roles = Roles(target or (), skip_unlabelled=skip_unlabelled)
    evaluate(model, data, layout, roles, metric, as_json=as_json)


@command(app, "compare")
def _compare(
    *,
    data: Data,
    model: Annotated[
        list[ModelName] | None,
        Option(help="Try this model. Repeat it for several. Default: all that suit."),
    ] = None,
    roles: Roles,
    trials: Trials,
    as_json: Json = False,
    layout: Layout,
) -> None:
    """Cross-validate the models beside gradient boosting, or a linear model if sparse."""
    from elmwood._cli.compare import compare

    compare(data, layout, roles, model or (), trials, as_json=as_json)


@command(app, "inspect")
def _inspect(*, model: ModelFile, report: Report = None) -> None:
    """Say what a model file holds, with the rules of a fuzzy model."""
    from elmwood._cli.saved import inspect

    inspect(model, report)


@command(app, "export")
def _export(
    *,
    model: ModelFile,
    file: Annotated[str, typer.Argument(metavar="FILE", help="NAME.onnx, NAME.fis or NAME.fll.")],
    check: Annotated[
        str | None, Option(metavar="DATA", help="Check the export on these rows.")
    ] = None,
    layout: Layout,
) -> None:
    """Write a model for other programs: as ONNX, or its fuzzy rules as .fis or .fll."""
    from elmwood._cli.export import export

    export(model, file, check, layout)
