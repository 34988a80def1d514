"""`elmwood fit`."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

import elmwood
from elmwood._cli.choices import METRICS, Knowledge, Scale, Trials
from elmwood._cli.constraints import constrain
from elmwood._cli.large import Stream, cluster, is_streamed
from elmwood._cli.models import new_model, roles_for, trained
from elmwood._cli.output import check_output
from elmwood._cli.report import check_report, findings_of, write_report
from elmwood._cli.scoring import Matrix, guess_of, metric_for, score, scores, trivial
from elmwood._cli.summary import describe_score, facts, remark, show
from elmwood._cli.terminal import Status, note, working
from elmwood._cli.validation import FOLDS, Trial, averaged, fingerprints, held_out, make_folds
from elmwood._data.encoding.queries import Queries, Tally
from elmwood._data.readers.account import describe_columns, describe_file
from elmwood._data.readers.again import read_again
from elmwood._data.readers.dataset import Dataset
from elmwood._data.readers.fitted import adopt, reading_of
from elmwood._data.readers.options import Layout, Roles
from elmwood._data.readers.training import read_training
from elmwood._data.readers.wide import Inputs, stacked

# From here on, one held-out fifth is enough rows for a steady score.
ROWS_FOR_ONE_FOLD = 5000


def fit(
    source: str,
    layout: Layout,
    roles: Roles,
    model_name: str,
    settings: Sequence[str],
    knowledge: Knowledge,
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
    roles, is_semi = roles_for([model_name], roles), model_name == "semi"
    with working() as status, cluster(scale.scheduler):
        stream = None
        if is_streamed(source, scale):
            if is_semi:
                raise ValueError("--model semi needs its table in memory. Give it fewer rows.")
            stream = Stream.of(source, layout, roles, trials, scale, status)
            data = _introduced(source, stream.sample, stream.n_rows)
        else:
            data = training_data(source, layout, roles, status, is_semi)
        metric = metric_for(trials.metric, data.reading.task)
        models = [new_model(model_name, data.reading.task, seed, settings) for seed in trials.seeds]
        model, test = models[0], None
        for each in models:
            constrain(each.set_params(verbose=status), knowledge, data.reading)
        if test_source is not None:
            test_roles = Roles(skip_unlabelled=roles.skip_unlabelled)
            test = read_again(test_source, layout, data.reading, test_roles, labelled=True)
            remark(data, *(f"{test_source}: {line}" for line in test.notes))
        if test is not None:
            seconds = stream.train(model, status) if stream else _train(model, data, status)
            (tally := Tally()).add(Queries(model.encoder_, model._table(test.X)))
            remark(data, *(f"{test_source}: {line}" for line in tally.lines()))
            new = stream.lacks(test.X) if stream else _lacks(data, test.X)
            scored, validation = _score_on(test, new, models, data, metric, status)
        elif stream:
            seconds, scored, validation = stream.train_and_score(model, metric, trials.seed, status)
        else:
            seconds = _train(model, data, status)
            scored, validation = _score_held_out(models, data, metric, trials.seeds, status)
        n_rows = stream.n_rows if stream else data.n_rows
        if is_semi and data.unlabelled is not None:
            n_rows += data.unlabelled.shape[0]
        figures = averaged(scored) if scored else {"score": None}
        result = {"metric": metric} | figures | {"validation": validation}
        if output is not None or report is not None:
            status.step("Measuring the columns' effects")
            findings = findings_of(model, data, (source, test_source), result, scored)
            model.findings_ = replace(findings, n_rows=n_rows)
        data.reading = model.set_params(verbose=False).reading_ = reading_of(model)
        if output is not None:
            status.step(f"Saving {output}")
            elmwood.save(model, output)
        if report is not None:
            status.step(f"Drawing {report}")
            write_report(model, report)
    result = facts(data, metric) | result | {"model": type(model).__name__, "fit_seconds": seconds}
    result["rows"] = n_rows
    if certificate := getattr(model, "certificate_", None):
        result["proved"] = [proof.constraint for proof in certificate.proofs]
    lines = [*model._account(), f"Trained on {n_rows:,} rows in {seconds:.2f} s"]
    show(result, [*lines, *describe_score(result, validation)], as_json)
    if report is not None:
        note(f"Wrote {report}")
    note(f"Saved {output}" if output is not None else "The model was not saved: pass -o FILE.")
    if hasattr(model, "explain"):
        note("elmwood inspect prints a saved model's rules.")


def training_data(
    source: str, layout: Layout, roles: Roles, status: Status, is_semi: bool
) -> Dataset:
    """Read a table, and say how."""
    status.step(f"Reading {source}")
    data = read_training(source, layout, roles)
    if is_semi:
        used = "Only --model semi learns from the rows with no"
        data.notes = [line.replace("Left out rows with no", used) for line in data.notes]
    return _introduced(source, data, data.n_rows)


def _introduced(source: str, data: Dataset, n_rows: int) -> Dataset:
    if len((target := data.reading.targets[0]).categories) == 1:
        raise ValueError(
            f"The target {target.name!r} has only one class, {target.categories[0]!r}, so there "
            "is nothing to learn. Check --target."
        )
    note(f"{source}: {describe_file(n_rows, data.reading)}")
    note(*describe_columns(data.reading), *data.notes)
    return data


def _train(model: Any, data: Dataset, status: Status) -> float:
    status.step(f"Training on {data.n_rows:,} rows")
    start = time.perf_counter()
    trained(model, data.X, data.y, data)
    adopt(model, data.reading)
    return time.perf_counter() - start


def _lacks(data: Dataset, inputs: Inputs) -> Matrix:
    """Which of these rows have inputs that no training row has."""
    both = fingerprints(stacked(data.X, inputs))
    return ~np.isin(both[data.n_rows :], both[: data.n_rows])


def _score_held_out(
    models: list[Any], data: Dataset, metric: str, seeds: list[int], status: Status
) -> tuple[list[Trial], str]:
    trials: list[Trial] = []
    for model, seed in zip(models, seeds, strict=True):
        folds = make_folds(data, seed, FOLDS if data.n_rows < ROWS_FOR_ONE_FOLD else 1)
        remark(data, *folds.notes)
        try:
            steps = status.steps("Scoring")
            trial = held_out(model, data.X, data, folds, metric, steps, keep=not trials)
        except ValueError as error:  # all rows did train, and that model is worth keeping
            remark(data, f"There is no score: {error}")
            return [], "no held-out rows"
        trials.append(trial.beside(held_out(None, data.X, data, folds, metric).figures))
    return trials, folds.describe()


def _score_on(
    test: Dataset, new: Matrix, models: list[Any], data: Dataset, metric: str, status: Status
) -> tuple[list[Trial], str]:
    """The first model is fitted already."""
    if not new.all():
        remark(data, f"Test rows with the same inputs as a training row: {np.sum(~new):,}.")
    baseline = scores(metric, test.truth, trivial(data.truth, data.reading, test.n_rows))
    with_chances, trials = METRICS[metric].needs_chances, []
    for number, model in enumerate(models, 1):
        status.step(f"Scoring on the test file, trial {number} of {len(models)}")
        fitted = model if number == 1 else trained(clone(model), data.X, data.y, data)
        guess = guess_of(fitted, test.X, data.reading, with_chances or number == 1)
        figures = scores(metric, test.truth, guess) | {"scored_rows": test.n_rows}
        if new.any() and not new.all():
            figures["without_copies"] = score(metric, test.truth[new], guess.of_rows(new))
        predictions = (test.truth, guess) if number == 1 else None
        trials.append(Trial(figures, predictions=predictions).beside(baseline))
    return trials, f"{test.n_rows:,} rows of the test file"
