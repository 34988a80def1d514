"""Every command as a whole process, beside a script with pandas, LightGBM and joblib."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv
from sklearn.datasets import dump_svmlight_file

from benchmarks import made_up
from benchmarks.harness import MOST_SECONDS, PATIENCE, Stopped, cell, print_header, print_row

READ_CSV = """
import sys, joblib, pandas
X = pandas.read_csv("table.csv", engine="pyarrow")
y = X.pop("target")
if "date" in X:
    X["date"] = pandas.to_datetime(X["date"]).astype("int64")
X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
"""
READ_SPARSE = f"""
import sys, joblib, pandas
from sklearn.datasets import load_svmlight_file
X, y = load_svmlight_file("table.libsvm", n_features={made_up.WORDS})
"""
# Like `fit`, it scores five folds, or one of them from 5,000 rows on.
FIT = """
from lightgbm import LGBMClassifier
from sklearn.model_selection import ShuffleSplit, cross_val_score
model = LGBMClassifier(verbose=-1)
print(cross_val_score(model, X, y, cv=5 if len(y) < 5000 else ShuffleSplit(1, test_size=0.2)))
joblib.dump(model.fit(X, y), "model.joblib")
"""
PREDICT = 'pandas.Series(joblib.load("model.joblib").predict(X)).to_csv(sys.stdout, index=False)'
EVALUATE = 'print(joblib.load("model.joblib").score(X, y))'

COMMANDS = {
    "fit": ("fit DATA -o model.elm", FIT),
    "predict": ("predict model.elm DATA", PREDICT),
    "evaluate": ("evaluate model.elm DATA", EVALUATE),
    "inspect": ("inspect model.elm", None),
    "export": ("export model.elm model.onnx", None),
    "compare": ("compare DATA", None),
}
MOST_COMPARED_ROWS = 10**4


def written(form, n_rows, folder):
    sample = made_up.sample(form, n_rows)
    if form == "sparse":
        dump_svmlight_file(sample.x, sample.classes, str(folder / "table.libsvm"), zero_based=False)
        return "table.libsvm"
    frame = sample.x if form == "frame" else pd.DataFrame(sample.x).add_prefix("x")
    frame = frame.round(dict.fromkeys(frame.select_dtypes("number"), 4))
    frame["target"] = pd.Categorical.from_codes(sample.classes, list("abcde"))
    csv.write_csv(pa.Table.from_pandas(frame), folder / "table.csv")
    return "table.csv"


def seconds(arguments, folder, limit=MOST_SECONDS):
    start = time.perf_counter()
    try:
        command = [sys.executable, *arguments]
        subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=limit)
    except subprocess.TimeoutExpired:
        return Stopped(limit)
    return time.perf_counter() - start


def cells(form, n_rows, folder):
    data, read = written(form, n_rows, folder), READ_SPARSE if form == "sparse" else READ_CSV
    for name, (line, script) in COMMANDS.items():
        is_possible = name == "fit" or (folder / "model.elm").exists()
        if not is_possible or (name == "compare" and n_rows > MOST_COMPARED_ROWS):
            yield ""
            continue
        ours, theirs = seconds(["-m", "elmwood", *line.replace("DATA", data).split()], folder), None
        has_peer = script and (name == "fit" or (folder / "model.joblib").exists())
        if has_peer and isinstance(ours, float):
            theirs = seconds(["-c", read + script], folder, PATIENCE * ours)
        yield cell(ours, theirs)


def run(options):
    print_header("cold start", "time")
    for name, arguments in {
        "`elmwood --help`": ["-m", "elmwood", "--help"],
        "`import elmwood`": ["-c", "import elmwood"],
        "`from elmwood import ELMClassifier`": ["-c", "from elmwood import ELMClassifier"],
        "`from lightgbm import LGBMClassifier`": ["-c", "from lightgbm import LGBMClassifier"],
    }.items():
        print_row(name, cell(min(seconds(arguments, None) for _ in range(3)), None))
    print_header("form", "rows", *(f"`{name}`" for name in COMMANDS))
    for form in options.forms or made_up.FORMS:
        for n_rows in options.rows:
            with tempfile.TemporaryDirectory() as folder:
                print_row(form, f"{n_rows:,}", *cells(form, n_rows, Path(folder)))
