"""`elmwood fit`."""

from collections.abc import Sequence
from typing import Any

from sklearn.base import clone

import elmwood
from elmwood._cli.choices import METRICS
from elmwood._cli.constraints import constrain
from elmwood._cli.large import cluster, is_streamed
from elmwood._cli.models import new_model, roles_for, trained
from elmwood._cli.options import ConstraintOptions, Scale, Trials
from elmwood._cli.output import check_output
from elmwood._cli.report import check_report, findings_of, write_report
from elmwood._cli.scoring import (
    Trial,
    averaged,
    describe_score,
    facts,
    figures_of,
    metric_for,
    predicted,
    remark,
    show,
    trivial,
)
from elmwood._cli.terminal import StatusLine, note, working
from elmwood._cli.training import InMemory, InParts
from elmwood._data.blocks.scores import Predictions
from elmwood._data.encoding.queries import Queries, Tally
from elmwood._data.readers.again import read_again
from elmwood._data.readers.dataset import Dataset
from elmwood._data.readers.fitted import reading_of
from elmwood._data.readers.options import Layout, Roles


def fit(
    source: str,
    layout: Layout,
    roles: Roles,
    *,
    model_name: str,
    settings: Sequence[str],
    constraints: ConstraintOptions,
    trials: Trials,
    scale: Scale,
    test_source: str | None,
    output: str | None,
    report: str | None,
    as_json: bool,
) -> None:
    check_output(output, source, test_source)
    check_report(report, output, source, test_source)
    if test_source is not None and (roles.group or roles.time):
        raise ValueError("--group and --time choose held-out rows, so they cannot go with --test.")
    roles = roles_for([model_name], roles)
    with working() as status, cluster(scale.scheduler):
        table = _read(source, layout, roles, scale, trials, status, is_semi=model_name == "semi")
        data, task = table.data, table.data.reading.task
        metric = metric_for(trials.metric, task)
        models = [new_model(model_name, task, seed, settings) for seed in trials.seeds]
        for each in models:
            constrain(each.set_params(verbose=status), constraints, data.reading)
        if test_source is None:
            scored, validation = table.train_and_score(models, trials.seeds, metric)
        else:
            test_roles = Roles(skip_unlabelled=roles.skip_unlabelled)
            test = read_again(test_source, layout, data.reading, test_roles, labelled=True)
            scored = _train_and_test(table, models, test, test_source, metric)
            validation = f"{test.n_rows:,} rows of the test file"
        figures = [each.figures | {"baseline": each.baseline["score"]} for each in scored]
        model, result = models[0], {"score": None} | averaged(figures)
        result |= {"metric": metric, "validation": validation, "rows": table.n_rows}
        if output is not None or report is not None:
            status.step("Measuring the columns' effects")
            model.findings_ = findings_of(model, data, (source, test_source), result, scored)
        data.reading = model.set_params(verbose=False).reading_ = reading_of(model)
        if output is not None:
            status.step(f"Saving {output}")
            elmwood.save(model, output)
        if report is not None:
            status.step(f"Drawing {report}")
            write_report(model, report)
    result = facts(data, metric) | result
    result |= {"model": type(model).__name__, "fit_seconds": table.seconds}
    if certificate := getattr(model, "certificate_", None):
        result["proved"] = [proof.constraint for proof in certificate.proofs]
    lines = [*model._account(), f"Trained on {table.n_rows:,} rows in {table.seconds:.2f} s"]
    show(result, [*lines, *describe_score(result, validation)], as_json=as_json)
    if report is not None:
        note(f"Wrote {report}")
    note(f"Saved {output}" if output is not None else "The model was not saved: pass -o FILE.")
    if hasattr(model, "rules_"):
        note("elmwood inspect prints a saved model's rules.")


def _read(
    source: str,
    layout: Layout,
    roles: Roles,
    scale: Scale,
    trials: Trials,
    status: StatusLine,
    *,
    is_semi: bool,
) -> InMemory | InParts:
    if not is_streamed(source, scale):
        return InMemory.read(source, layout, roles, status, is_semi=is_semi)
    if is_semi:
        raise ValueError("--model semi needs its table in memory. Give it fewer rows.")
    if roles.group or roles.time or trials.repeats > 1:
        raise ValueError(
            "--group, --time and --repeats need the table in memory, and this one is read in "
            "parts. Put the rows to score on in a file of their own, and pass --test."
        )
    return InParts.read(source, layout, roles, status, scale)


def _train_and_test(
    table: InMemory | InParts, models: Sequence[Any], test: Dataset, name: str, metric: str
) -> list[Trial]:
    """Trains the first model. Gives a trial for each."""
    data, tally = table.data, Tally()
    remark(data, *(f"{name}: {line}" for line in test.notes))
    table.train(models[0])
    tally.add(Queries(models[0].encoder_, models[0]._table(test.X)))
    remark(data, *(f"{name}: {line}" for line in tally.lines()))
    if not (is_new := table.lacks(test.X)).all():
        remark(data, f"Test rows with the same inputs as a training row: {(~is_new).sum():,}.")
    baseline = figures_of(metric, [trivial(test.truth, data.truth, data.reading)])
    trials: list[Trial] = []
    for number, model in enumerate(models, 1):
        table.status.step(f"Scoring on the test file, trial {number} of {len(models)}")
        fitted = trained(clone(model), data.X, data.y, data) if trials else model
        with_probabilities = not trials or METRICS[metric].needs_probabilities
        outputs = predicted(fitted, test.X, data.reading, with_probabilities=with_probabilities)
        figures = figures_of(metric, [own := Predictions(test.truth, *outputs)])
        if is_new.any() and not is_new.all():
            figures["without_copies"] = own[is_new].score(metric)
        trials.append(Trial(figures, baseline, None if trials else own))
    return trials
