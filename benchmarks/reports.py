"""What a model's findings and its page add to `elmwood fit`."""

import subprocess
import sys
import tempfile
from pathlib import Path

import elmwood
from benchmarks.data import load, names
from benchmarks.harness import best_time, print_header, print_row
from elmwood._inspect.report.measure import dependence

_MODELS = {"concrete": "elm", "adult": "elm", "satimage": "fuzzy", "dna": "network"}


def _seconds(*arguments):
    command = [sys.executable, "-m", "elmwood", *map(str, arguments)]
    return best_time(lambda: subprocess.run(command, check=True, capture_output=True), 1)[0]


def _measure(data, kind, folder):
    X, source, saved, page = data.x_train, *(folder / n for n in ("t.csv", "m.elm", "r.html"))
    X.assign(target=data.y_train).to_csv(source, index=False)
    task = "classify" if data.is_classification else "regress"
    fit = _seconds("fit", source, "--task", task, "--model", kind, "-o", saved)
    model = elmwood.load(saved)
    effects = best_time(lambda: dependence(model, X), most_runs=2)[0]
    drawing = _seconds("inspect", saved, "--report", page) - _seconds("inspect", saved)
    return f"{len(X):,}", fit, effects, drawing, page.stat().st_size // 1000


def run(options):
    print_header("data", "model", "rows", "fit -o, s", "of it effects, s", "page, s", "page, kB")
    with tempfile.TemporaryDirectory() as folder:
        for name in names(options, _MODELS):
            kind = _MODELS[name]
            print_row(name, kind, *_measure(load(options, name), kind, Path(folder)))
