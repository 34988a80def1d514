"""`--report`, and the findings that `fit` leaves in a model for it."""

from pathlib import Path
from typing import Any

from elmwood._cli.choices import METRICS
from elmwood._cli.output import check_output
from elmwood._cli.scoring import TITLES, Figures, Trial, averaged
from elmwood._data.readers.dataset import Dataset
from elmwood._inspect.report import measure
from elmwood._inspect.report.findings import Findings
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
    notes = list(data.notes)
    # A model is passed on, and its maker's folders are nobody else's business.
    for source in filter(None, sources):
        notes = [line.replace(f"{source}: ", f"{_file_name(source)}: ") for line in notes]
    held_out = trials[0].predictions if trials else None
    errors, reliabilities = measure.outcomes(data.reading, held_out) if held_out else ([], [])
    importances, effects = measure.dependence(model, data.X)
    baseline, metric = averaged([each.baseline for each in trials]), result["metric"]
    own, trivial = result["score"], baseline.get("score")
    gain = None if own is None or trivial is None else own - trivial
    return Findings(
        source=_file_name(sources[0]),
        n_rows=result["rows"],
        notes=notes,
        validation=result["validation"],
        n_trials=len(trials),
        scores=_by_title(result, metric) if trials else {},
        baselines=_by_title(baseline, metric),
        deviation=result.get("deviation"),
        is_beaten=gain is not None and (gain >= 0 if METRICS[metric].less_is_better else gain <= 0),
        errors=errors,
        reliabilities=reliabilities,
        importances=importances,
        effects=effects,
        votes=measure.votes(model, data.X),
    )


def _file_name(source: str) -> str:
    return "standard input" if source == "-" else Path(source).name


def _by_title(figures: Figures, metric: str) -> dict[str, float | None]:
    beside = (name for name in (*METRICS, "without_copies") if name in figures)
    return {
        TITLES[metric]: figures.get("score"),
        **{TITLES[name]: figures[name] for name in beside},
    }
