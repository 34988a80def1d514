"""One HTML page about a fitted model. It has no script, and needs no other file."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.resources import files
from typing import Any

import numpy as np

import elmwood
from elmwood._arrays.backend import Array
from elmwood._data.encoding.reading import Reading
from elmwood._data.readers.account import column_rows, describe_file, figure
from elmwood._data.readers.fitted import reading_of
from elmwood._extras import require
from elmwood._inspect.plots import canvas
from elmwood._inspect.plots.curves import has_training_curve, training_curve
from elmwood._inspect.plots.effects import draw_effect
from elmwood._inspect.plots.fuzzy import draw_memberships, tests_on
from elmwood._inspect.report.figures import Picture, draw_reliability, draw_residuals, picture
from elmwood._inspect.report.findings import Confusion, Findings
from elmwood._inspect.report.measure import leading
from elmwood._methods.fuzzy.rules import Rule, Rules

_MOST_BARS, _MOST_MEMBERSHIPS, _MOST_CURVES, _MOST_CONDITIONS = 15, 6, 10, 5000
_ALL_COLUMNS_UP_TO = 60


def require_libraries() -> None:
    require("--report", "matplotlib", "jinja2")


def page(model: Any) -> str:
    require_libraries()
    found: Findings | None = getattr(model, "findings_", None)
    reading, rules = reading_of(model), getattr(model, "rules_", None)
    certificate = getattr(model, "certificate_", None)
    shares = found.importances if found else getattr(model, "feature_importances_", None)
    bars = [] if shares is None else [(j, shares[j]) for j in leading(shares, _MOST_BARS)]
    of_classes = bool(reading.targets) and reading.task == "classify"
    return _rendered(
        version=elmwood.__version__,
        account=[line for line in model._account() if line not in str(certificate).splitlines()],
        certificate=certificate,
        found=found,
        targets=reading.target_names,
        of_classes=of_classes,
        file=found and describe_file(found.n_rows, reading),
        columns=column_rows(reading, everything=len(reading.columns) <= _ALL_COLUMNS_UP_TO),
        outcomes=list(_outcomes(found, reading)) if found else [],
        bars=[(model.encoder_.name(j), share) for j, share in bars],
        n_outputs=found and model.targets_.n_outputs,
        n_inputs=len(reading.inputs) + len(reading.sparse),
        are_hedges=shares is not None and rules is not None and not found,
        effects=list(_effects(model, found)),
        rules=rules,
        most_curves=_MOST_CURVES,
        listed=[] if rules is None else _listed(rules, found),
        memberships=[] if rules is None else list(_memberships(model, rules, shares, found)),
        training=has_training_curve(model)
        and picture("The loss in training", training_curve, model),
    )


def _rendered(**parts: Any) -> str:
    jinja2 = import_module("jinja2")
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Macros and `safe` give markup, and any other text may be the user's.
        finalize=lambda value: canvas.printable(value) if type(value) is str else value,
    )
    environment.filters |= {"figure": figure, "count": "{:,}".format, "percent": _percent}
    environment.filters["brief"] = canvas.caption
    template, style = (files(__package__).joinpath(f"page.{end}") for end in ("html", "css"))
    text = environment.from_string(template.read_text("utf-8"))
    return str(text.render(style=style.read_text("utf-8"), **parts))


def _percent(share: float) -> str:
    """Never 0% or 100% unless it is."""
    if 0 < share <= 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def _outcomes(found: Findings, reading: Reading) -> Iterator[dict[str, Any]]:
    each = zip(reading.target_names, found.errors, found.reliabilities, strict=False)
    for name, errors, groups in each:
        parts: dict[str, Any] = {"target": name, "confusion": None, "calibration": None}
        if isinstance(errors, Confusion):
            parts["confusion"] = errors
        else:
            parts["residuals"] = picture(f"Residuals of {name}", draw_residuals, errors, name)
        if groups is not None:
            draw = partial(draw_reliability, of_classes=reading.task == "classify")
            parts["calibration"] = picture(f"Calibration of {name}", draw, groups, name)
            distances = abs(groups.observed - groups.predicted)
            parts["calibration_error"] = np.average(distances, weights=groups.counts)
        yield parts


def _effects(model: Any, found: Findings | None) -> Iterator[Picture]:
    for effect in found.effects if found else []:
        about = f"The effect of {model.encoder_.name(effect.column)}"
        yield picture(about, draw_effect, model, effect)


def _by_votes(rules: Rules, found: Findings | None) -> Array:
    """The rules' places, strongest first. Without findings, their weights stand in for votes."""
    votes = found.votes if found else None
    strengths = np.array([rule.log_weight for rule in rules]) if votes is None else votes
    return np.argsort(-strengths, kind="stable")


def _listed(rules: Rules, found: Findings | None) -> list[Rule]:
    """As many rules as a browser shows at once, in order. Those that vote least give way."""
    order = _by_votes(rules, found)
    before = np.cumsum([0, *(len(rules[int(i)].conditions) + 1 for i in order[:-1])])
    return [rules[i] for i in sorted(order[before < _MOST_CONDITIONS].tolist())]


def _memberships(
    model: Any, rules: Rules, shares: Array | None, found: Findings | None
) -> Iterator[Picture]:
    effects = found.effects if found else []
    spans = {each.column: (each.grid[0], each.grid[-1]) for each in effects if len(each.grid) > 1}
    drawn = [rules[i] for i in sorted(_by_votes(rules, found)[:_MOST_CURVES].tolist())]
    used = np.unique(model.machine_.space.columns)
    ranked = used if shares is None else used[np.argsort(-shares[used], kind="stable")]
    for j in ranked[:_MOST_MEMBERSHIPS].tolist():
        name = model.encoder_.name(j)
        if tests := tests_on(name, drawn):
            about = f"Membership functions of {name}"
            yield picture(about, draw_memberships, model, j, tests, spans.get(j))
