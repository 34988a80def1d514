"""Bad input, interruptions, a full disk and a kill lose nothing."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from elmwood._io.model_file.atomic import replacing

SMALL = "--set n_nodes=30"


BAD_FILES = {
    "empty.csv": "",
    "infinite.csv": "x,y\n1.5,a\n-inf,b\n",
    "unlabelled.csv": "x,y\n1.5,a\n2.5,\n3.5,b\n",
    "one.csv": "x,y\n1.5,a\n2.5,a\n",
    "short.csv": "x,tonw,day\n1.5,Bern,2024-01-01\n",
}
BAD_COMMANDS = {
    "fit absent.csv -o out": "absent.csv: No such file",
    "fit . -o out": "all read as data",
    "fit example:irs -o out": "Choose from",
    "fit empty.csv -o out": "no rows",
    "fit infinite.csv -o out": "row 2 of column 'x' is infinite",
    "fit unlabelled.csv -o out": "first in row 2",
    "fit one.csv -o out": "only one class",
    "fit t.csv --target amuont -o out": "nearest name is 'amount'",
    "fit t.csv --set n_node=3 -o out": "Did you mean n_nodes?",
    "fit t.csv --set n_nodes=-3 -o out": "n_nodes",
    "fit t.csv --set n_nodes=100000000000 -o out": "memory",
    "fit t.csv --set n_nodes -o out": "NAME=VALUE",
    "fit t.csv --target amount --model fuzzy -o out": "predicts classes",
    "fit t.csv --model semi --time day -o out": "later rows",
    "fit t.csv --model semi --stream -o out": "in memory",
    "fit t.csv --metric rmse -o out": "one of accuracy",
    "fit t.csv --time town -o out": "has no order",
    "fit t.csv --group town --time day -o out": "Choose one",
    "fit t.csv --test short.csv -o out": "no column 'town'",
    "fit t.csv --encoding klingon -o out": "klingon",
    "fit t.csv -o t.csv": "also an input",
    "fit t.csv -o nowhere/m.elm": "no folder",
    "predict m.elm short.csv -o out": "nearest name is 'tonw'",
    "predict m.elm t.csv --keep nothing -o out": "no column 'nothing'",
    "predict m.elm t.csv --rule -o out": "--model fuzzy",
    "predict m.elm t.csv -o m.elm": "also an input",
    "predict m.elm t.csv -o p.xlsx": "CSV or Parquet",
    "predict cut.elm t.csv -o out": "damaged",
    "predict t.csv m.elm -o out": "not an elmwood model",
    "evaluate m.elm short.csv": "no column",
    "inspect cut.elm": "damaged",
}


def test_bad_input_gets_one_line_and_changes_no_file(run, fitted):
    for name, text in (BAD_FILES | {"out": "precious"}).items():
        Path(name).write_text(text)
    Path("cut.elm").write_bytes(Path("m.elm").read_bytes()[:-9])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for line, cause in BAD_COMMANDS.items():
        done = run(line)
        last = done.err.splitlines()[-1]
        assert (done.status, done.out, last[:7]) == (1, "", "Error: "), line
        assert cause in last, line
        assert {path: path.read_bytes() for path in Path().iterdir()} == before, line


def test_an_interrupted_fit_keeps_the_old_model(run, fitted, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = Path("m.elm").read_bytes()
    monkeypatch.setattr(os, "fsync", interrupt)
    assert run(f"fit t.csv {SMALL} -o m.elm").status == 130
    assert Path("m.elm").read_bytes() == before
    assert sorted(os.listdir()) == ["m.elm", "t.csv"]  # noqa: PTH208


FULL_DISK = """
import resource, sys
import elmwood, elmwood._inspect.report.figures
from elmwood._cli import main

model = elmwood.load("m.elm")
resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))
try:
    elmwood.save(model, "new.elm")
except OSError as error:
    print(error, file=sys.stderr)
for line in sys.argv[1:]:
    try:
        main(line.split())
    except SystemExit as leaving:
        assert leaving.code == 1
"""
WRITERS = {
    "old.elm": f"fit t.csv {SMALL} -o",
    "old.csv": "predict m.elm t.csv -o",
    "old.parquet": "predict m.elm t.csv -o",
    "old.onnx": "export m.elm",
    "old.html": "inspect m.elm --report",
}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
def test_a_full_disk_keeps_the_old_files(fitted):
    for name in WRITERS:
        Path(name).write_text("precious")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    lines = [f"{line} {name}" for name, line in WRITERS.items()]
    command = [sys.executable, "-B", "-c", FULL_DISK, *lines]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "File too large. Nothing was written: 'new.elm'" in said
    for name in WRITERS:
        assert f"Error: {name}: File too large. The earlier file is unchanged.\n" in said
    assert "Traceback" not in said
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


WRITER = """
import sys
from elmwood._io.model_file.atomic import replacing

with replacing(sys.argv[1]) as file:
    file.write(b"new")
    print(flush=True)
    sys.stdin.read()
"""


def halfway_through(path):
    command = [sys.executable, "-c", WRITER, path]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    child.stdout.readline()
    return child


def test_killed_writers_leave_no_litter_and_live_ones_are_spared(tmp_path):
    (old := tmp_path / "old").write_text("precious")
    with halfway_through(tmp_path / "slow") as slow:
        for _ in range(3):
            with halfway_through(old) as child:
                child.kill()
            assert old.read_text() == "precious"
            assert len(list(tmp_path.iterdir())) == 3
        with replacing(tmp_path / "other") as file:
            file.write(b"new")
    assert slow.returncode == 0
    found = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert found == {"old": "precious", "slow": "new", "other": "new"}


def test_a_read_only_output_is_refused_before_the_work(run, table, monkeypatch):
    # The superuser may write anywhere, so a folder's mode would not show it.
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert run("fit t.csv -o m.elm").err == "Error: Cannot write m.elm: its folder is read-only.\n"
