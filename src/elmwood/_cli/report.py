"""`--report`, and the findings that `fit` leaves in a model for it."""

from pathlib import Path
from typing import Any

from elmwood._cli.choices import METRICS
from elmwood._cli.output import check_output
from elmwood._cli.scoring import Figures, Trial, averaged
from elmwood._cli.summary import TITLES
from elmwood._data.readers.dataset import Dataset
from elmwood._inspect.report import measure
from elmwood._inspect.report.findings import Findings, Score
from elmwood._inspect.report.page import page, require_libraries
from elmwood._io.model_file.atomic import replacing


def check_report(report: str | None, output: str | None, *inputs: str | None) -> None:
    """Refuse, before the work starts, a page that cannot be made or would replace other work."""
    if report is None:
        return
    if not report.lower().endswith((".html", ".htm")):
        raise ValueError(f"--report writes a web page, so its name must end in .html: {report!r}.")
    if output is not None and Path(output).resolve() == Path(report).resolve():
        raise ValueError(f"-o and --report both name {report}. Give each its own file.")
    check_output(report, *inputs)
    require_libraries()


def write_report(model: Any, report: str) -> None:
    text = page(model)
    with replacing(report) as file:
        file.write(text.encode())


def findings_of(
    model: Any,
    data: Dataset,
    sources: tuple[str, str | None],
    result: Figures,
    trials: list[Trial],
) -> Findings:
    """`result` is as `fit` shows it. `sources` are the training and test files."""
    notes, outcomes = list(data.notes), []
    # A model is passed on, and its maker's folders are nobody else's business.
    for source in filter(None, sources):
        notes = [line.replace(f"{source}: ", f"{_file_name(source)}: ") for line in notes]
    if trials and trials[0].predictions is not None:
        outcomes = measure.outcomes(data.reading, trials[0].predictions)
    return Findings(
        _file_name(sources[0]),
        result["rows"],
        notes,
        result["validation"],
        len(trials),
        _scores(result, trials) if trials else [],
        outcomes,
        *measure.dependence(model, data.X),
        measure.votes(model, data.X),
    )


def _file_name(source: str) -> str:
    return "standard input" if source == "-" else Path(source).name


def _scores(result: Figures, trials: list[Trial]) -> list[Score]:
    metric, baselines = result["metric"], averaged([each.baseline for each in trials])
    keys = {"score": metric} | {key: key for key in (*METRICS, "without_copies") if key in result}
    return [
        Score(
            TITLES[name],
            result[key],
            baselines.get(key),
            result.get("deviation") if key == "score" else None,
            name in METRICS and METRICS[name].less_is_better,
        )
        for key, name in keys.items()
    ]
