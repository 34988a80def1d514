"""Reading files beside the parsers alone."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import csv

import elmwood
from benchmarks.harness import best_time, print_header, print_row, run_parts

_BLOCK_ROWS = 50_000


def _numbers(rng, n_rows=_BLOCK_ROWS, n_columns=20):
    columns = {f"x{j}": rng.normal(size=n_rows).round(6) for j in range(n_columns)}
    return pd.DataFrame(columns).assign(target=rng.normal(size=n_rows).round(4))


def _mixed(rng):
    """Ten columns of numbers, one with gaps, then counts, categories, dates and classes."""
    frame = _numbers(rng, n_columns=10).drop(columns="target")
    frame.loc[::17, "x3"] = np.nan
    for j in range(4):
        frame[f"count{j}"] = rng.integers(10_000, size=_BLOCK_ROWS)
    for j, n_levels in enumerate((3, 12, 200)):
        frame[f"kind{j}"] = rng.choice([f"level_{k}" for k in range(n_levels)], _BLOCK_ROWS)
    frame["day"] = np.datetime64("2020-01-01") + rng.integers(1500, size=_BLOCK_ROWS)
    return frame.assign(target=rng.choice(["yes", "no"], _BLOCK_ROWS))


def _write(path, frame, n_bytes, **dialect):
    block = frame.to_csv(index=False, header=False, **dialect).encode()
    with path.open("wb") as file:
        file.write(frame[:0].to_csv(index=False, **dialect).encode())
        while file.tell() < n_bytes:
            file.write(block)


def _compare(name, path, parser, peer):
    def rows(read):
        return best_time(lambda: len(read(path)), most_runs=3, most_seconds=5)

    (alone, _), (ours, n_rows) = rows(peer), rows(lambda path: elmwood.read_table(path).X)
    megabytes = round(path.stat().st_size / 1e6)
    print_row(name, megabytes, f"{n_rows:,}", parser, alone, ours, ours / alone)


def _header():
    print_header("table", "MB", "rows", "parser", "parser alone, s", "elmwood, s", "ratio")


def gigabyte(options):
    _header()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, make in {"numbers": _numbers, "mixed": _mixed}.items():
            if not options.only or name in options.only:
                _write(path, make(np.random.default_rng(0)), 1e9)
                _compare(name, path, "pyarrow", csv.read_csv)


def dialects(options):
    _header()
    rng = np.random.default_rng(0)
    frame = _numbers(rng)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table")
        _write(path, frame, 1e8, sep=";", decimal=",")
        told = {
            "parse_options": csv.ParseOptions(delimiter=";"),
            "convert_options": csv.ConvertOptions(decimal_point=","),
        }
        _compare("decimal commas", path, "pyarrow", lambda path: csv.read_csv(path, **told))
        _write(path, frame, 1e8, sep=" ")
        path.write_bytes(path.read_bytes().replace(b" ", b"  "))
        _compare("runs of spaces", path, "pandas", lambda path: pd.read_csv(path, sep=r"\s+"))
        _write(path, _numbers(rng, n_rows=20, n_columns=5000), 5e7)
        _compare("5,000 columns", path, "pyarrow", csv.read_csv)


def run(options):
    run_parts(options, gigabyte, dialects)
