"""What columns are taken to mean."""

import csv
import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import elmwood
from elmwood import read_table
from elmwood._data.encoding.encoder import learn_encoder
from elmwood._data.encoding.table import as_table
from elmwood._data.readers.columns.dates import parse_dates
from elmwood._data.readers.columns.numbers import parse_numbers

MEASURED = [f"{k * 1.37:.2f}" for k in range(40)]


@pytest.fixture
def read(tmp_path):
    """Reads the given columns, beside a plain input and a target unless those are given."""

    def read(columns, *arguments, **options):
        n_rows = len(next(iter(columns.values())))
        columns = {**columns, "other": np.arange(n_rows) % 7 + 0.5}
        columns.setdefault("target", np.arange(n_rows) % 2)
        with (tmp_path / "table.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
        return read_table(tmp_path / "table.csv", *arguments, **options)

    return read


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("x", [*MEASURED, "?", "NA", "n/a", "-", "#DIV/0!"], "number"),
        ("x", [*MEASURED, "refused"], "number"),
        ("x", [*MEASURED, *["unknown"] * 60], "number"),
        ("x", [f"${cell}" for cell in MEASURED], "number"),
        ("x", [f"{cell} kg" for cell in MEASURED], "number"),
        ("x", ["TRUE", "false"] * 20, "number"),
        ("x", ["0", "1", "2", "3+"] * 10, "category"),
        ("x", ["none", "some", "Na"] * 10, "category"),
        ("x", [f"2024-03-{day:02}" for day in range(1, 30)], "date"),
        ("x", [f"1.{k % 3}.{k % 4}" for k in range(40)], "category"),
        ("x", [f"Person {k}" for k in range(40)], "ignored"),
        ("x", [""] * 40, "ignored"),
        ("customer_id", range(100, 900, 20), "ignored"),
        ("PASSENGERID", range(1, 41), "ignored"),
        ("", range(40), "ignored"),
        ("paid", range(100, 900, 20), "number"),
        ("store_id", [1, 2, 3, 4] * 10, "category"),
        ("lines of code", [10, 20, 35, 47] * 10, "number"),
        ("Id", [0.1, 0.2, 0.35, 0.4] * 10, "number"),
        ("population by zip", range(100, 900, 20), "number"),
        ("median income zip code", range(100, 900, 20), "number"),
        ("distance to zip", range(100, 900, 20), "number"),
        ("ship to zip", [98101, 98052] * 20, "category"),
        ("pressure", [f"{950 + 3 * k:04}" for k in range(40)], "number"),
        ("salary at start date", range(45300, 45340), "number"),
        ("datum height", range(45300, 45340), "number"),
        ("ZipCode", [98101, 98052] * 20, "category"),
        ("PLZ", [*range(100, 108)] * 5, "category"),
        ("zip", [*range(98101, 98111)] * 4 + ["98052-6399"], "category"),
        ("x", ["80331", "20095"] * 150 + ["01067"], "category"),
        ("account", [f"{k * 7:06}" for k in range(40)], "ignored"),
        ("x", [f"0{7912345 + 99991 * k**2}" for k in range(40)], "ignored"),
        ("x", [f"{k % 12 + 1:02}" for k in range(40)], "number"),
        ("x", [*range(0, 4000, 100), "012"], "number"),
        ("dep_time", [f"{k % 24:02}{k:02}" for k in range(40)], "number"),
        ("Order Date", range(45300, 45340), "date"),
        ("dateOfBirth", range(15000, 39000, 600), "date"),
        ("created_at", [45300.25, 45301.5, ""] * 10, "date"),
        ("date", range(20240101, 20240131), "date"),
        ("date", [*range(45300, 45340), "31/01/2024"], "date"),
        ("x", [*(f"{day}/01/2024" for day in range(1, 30)), 45322], "date"),
        ("date", range(19700, 19740), "number"),
        ("date", range(1980, 2020), "number"),
        ("sales to date", range(45300, 45340), "number"),
        ("x", range(45300, 45340), "number"),
    ],
)
def test_kinds(read, name, cells, kind):
    assert read({name: list(cells)}).reading.columns[0].kind == kind


def test_serial_days_and_written_dates_stand_in_for_each_other(read):
    written, serials = ["2024-01-31 12:00", "1999-12-31"] * 5, [45322.5, 36525] * 5
    expected = [datetime.datetime.fromisoformat(cell) for cell in written]
    for first, later in ((written, serials), (serials, written)):
        data = read({"date": first})
        assert data.X["date"].to_pylist() == expected
        assert read({"date": later}, like=data).X["date"].to_pylist() == expected
    assert read({"x": serials}, date="x").X["x"].to_pylist() == expected
    with pytest.raises(ValueError, match="'19753' is not a date"):
        read({"date": [19753]}, like=read({"date": written}))


def test_no_one_is_born_in_the_future(read):
    cells = ["31.01.65", "31.01.05"] * 5
    X = read({"Date of birth": cells, "matures": cells}).X
    assert [[day.year for day in column[:2].to_pylist()] for column in X.columns[:2]] == [
        [1965, 2005],
        [2065, 2005],
    ]


def test_codes_keep_their_zeros_and_are_found_without_them(read):
    data = read({"area": ["01067", "80331"] * 10})
    assert data.X["area"].to_pylist()[:2] == ["01067", "80331"]
    later = read({"area": ["1067", "1067.0", "1068"]}, like=data)
    assert later.X["area"].to_pylist() == ["01067", "01067", "1068"]
    assert read({"area": ["01067", "80331"] * 10}, number="area").X["area"][0].as_py() == 1067


def test_records_that_pad_every_number_hold_numbers(tmp_path):
    (tmp_path / "t").write_text("".join(f"{k:03} {k * k:04} {k % 2}\n" for k in range(5, 40)))
    assert read_table(tmp_path / "t").X.to_pylist()[0] == {"column1": 5, "column2": 25}


def test_a_long_column_of_identifiers_is_told_from_one_that_repeats(read):
    rows = range(140_000)
    data = read({"a": [f"k{k}" for k in rows], "b": [f"k{k % 35_000}" for k in rows]})
    assert [column.kind for column in data.reading.columns[:2]] == ["ignored", "category"]


def test_a_mostly_numeric_column_is_never_a_category_in_silence(read):
    with pytest.raises(ValueError, match=r"row 41 of column 'x': 'about 3' is not a number"):
        read({"x": [*MEASURED, "about 3"]})
    assert read({"x": [*MEASURED, "about 3"]}, missing="about 3").X["x"].null_count == 1
    assert "'refused' read as missing" in repr(read({"x": [*MEASURED, "refused"]}))
    assert "mixes numbers with '3+'" in repr(read({"x": ["0", "1", "2", "3+"] * 10}))


def test_each_decision_can_be_overridden_and_holds_later(read):
    columns = {
        "id": list(range(20)),
        "zip": ["01234", "98765"] * 10,
        "day": [20240131, 20240229] * 10,
        "case": ["Aaa", "aaa"] * 10,
    }
    data = read(columns, number="id", category="zip", date=3, exact="CASE", ignore="other")
    second = {"id": 1, "zip": "98765", "day": datetime.datetime(2024, 2, 29), "case": "aaa"}
    assert data.X.to_pylist()[1] == second
    assert read(columns, like=data).X.equals(data.X)
    with pytest.raises(ValueError, match="cannot be both"):
        read(columns, number="id", ignore="id")


def test_spellings_of_a_category_are_merged_but_codes_are_not(read):
    data = read({"answer": ["Yes", "yes ", "Yes", "NO"] * 5, "gene": ["Aa", "aa", "AA", "Aa"] * 5})
    assert [c.categories for c in data.reading.columns[:1]] == [["NO", "Yes"]]
    assert set(data.X["gene"].to_pylist()) == {"Aa", "aa", "AA"}
    later = read({"answer": ["no", "maybe"], "gene": ["aa", "aa"]}, like=data)
    assert later.X["answer"].to_pylist() == ["NO", "maybe"]
    assert later.notes == ["Not seen in training, in 'answer': 'maybe'."]


@pytest.mark.parametrize(
    ("cells", "task", "first"),
    [
        (["2", "4"] * 10, "classify", 2),
        (["+1", "-1"] * 10, "classify", "+1"),
        (["1.000", "0.000", "2.000"] * 10, "classify", "1.000"),
        (["007", "010"] * 10, "classify", "007"),
        (list(range(26)) * 8, "classify", 0),
        (MEASURED, "regress", None),
        ([k * k for k in range(40)], "regress", None),
        (np.random.default_rng(0).poisson(9, 500).tolist(), "regress", None),
    ],
)
def test_the_task_follows_the_target(read, cells, task, first):
    data = read({"target": cells})
    assert data.reading.task == task
    assert data.y[0] == (float(cells[0]) if task == "regress" else first)


def test_the_task_can_be_chosen(read):
    assert read({"target": [1, 2, 3] * 10}, task="regress").y.dtype == float
    assert read({"target": ["1.50", "2.50", "3.50"] * 9}, task="classify").y[0] == "1.50"
    with pytest.raises(ValueError, match="'low' is not a number"):
        read({"target": ["1.5", "low"]}, "target", like=read({"target": MEASURED}))


def test_several_targets(read):
    assert read({"a": MEASURED, "b": [1, 2] * 20}, ["a", "b"]).y.shape == (40, 2)
    labels = read({"a": ["no", "yes"] * 20, "b": [1, 1, 0, 0] * 10}, ["a", "b"])
    assert labels.y[:3].tolist() == [[0, 1], [1, 1], [0, 0]]
    with pytest.raises(ValueError, match="all numbers, or all of two classes"):
        read({"a": MEASURED, "b": ["x", "y"] * 20}, ["a", "b"])


def test_columns_by_name_position_or_nearest_name(read):
    columns = {"Unit Price": MEASURED, "b": MEASURED}
    for reference in ("unit_price", "first", 1, "1"):
        assert read(columns, reference).reading.target_names == ["Unit Price"]
    with pytest.raises(ValueError, match="The nearest name is 'Unit Price'"):
        read(columns, "unit prize")
    with pytest.raises(ValueError, match="positions run from 1 to 4"):
        read(columns, 0)


def test_unlabelled_rows_are_left_out_only_on_request(read):
    data = read({"target": ["a", "", "b", "a"]}, skip_unlabelled=True)
    assert data.y.tolist() == ["a", "b", "a"]
    assert data.X["other"].to_pylist() == [0.5, 2.5, 3.5]


@pytest.mark.parametrize("comma", [False, True])
def test_numbers_come_back_as_python_formatted_them(comma):
    values = np.random.default_rng(0).normal(size=300) * 10.0 ** np.arange(-3, 9).repeat(25)
    for form in ("{:,.4f}", "{:+.6e}", "{:.0f}", "{:_.2f}"):
        written = [form.format(value) for value in values]
        expected = [float(cell.replace(",", "")) for cell in written]
        marks = str.maketrans(".,_", ",. " if comma else ".,'")
        cells = pa.array([cell.translate(marks) for cell in written])
        assert parse_numbers(cells, comma).to_pylist() == expected


def test_times_of_day_are_hours(read):
    cells = ["0:30", "13:15:00", "12:30 AM", "12:00 pm", "1:45 PM", ""]
    assert read({"at": cells}).X["at"].to_pylist() == [0.5, 13.25, 0.5, 12, 13.75, None]


def test_na_can_be_a_class(read):
    with pytest.raises(ValueError, match="exact="):
        read({"target": ["NA", "EU"]})
    assert read({"target": ["NA", "EU"]}, exact="target").y.tolist() == ["NA", "EU"]


def test_misplaced_marks_are_no_number():
    cells = pa.array(["1,23", "12,34,5", "1.2.3", "0x10", "1e", "--1", "1 2", "0,123"])
    assert parse_numbers(cells, False).null_count == len(cells)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M:%S %p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%Y-%m-%dT%H:%M:%S+02:00",
        "%Y/%m/%d",
    ],
)
def test_dates_agree_with_strptime(form):
    seconds = np.random.default_rng(0).integers(2 * 10**9, size=200).tolist()
    epoch = datetime.datetime(1970, 1, 1)
    cells = [(epoch + datetime.timedelta(seconds=each)).strftime(form) for each in seconds]
    zone = datetime.timedelta(hours=2 * ("+" in form))
    expected = [datetime.datetime.strptime(cell, form) - zone for cell in cells]
    assert parse_dates(pa.array(cells), form.startswith("%d")).to_pylist() == expected


def test_impossible_dates_are_none():
    assert parse_dates(pa.array(["31/02/2024", "2024-13-01", "1 Foo 2024"]), True).null_count == 3


def test_a_file_is_read_for_a_model_that_python_fitted(read):
    frame = pd.DataFrame(
        {"code": pd.Categorical(["01", "NA"] * 10), "x": np.arange(20.0), "same": 1}
    )
    model = elmwood.ELMRegressor(n_nodes=10, random_state=0).fit(frame, np.arange(20) % 2)
    data = read({"X": frame["x"], "code": frame["code"], "same": frame["same"]}, like=model)
    assert data.y is None
    np.testing.assert_allclose(model.predict(data.X), model.predict(frame))


@pytest.mark.parametrize("numbers", [["1.5", "2.5", "3.5"], []])
def test_the_encoder_and_the_reader_agree_on_what_is_missing(tmp_path, numbers):
    words = ["#N/A", "#DIV/0!", "\\N", "<NA>", "n.a.", "--", "Missing", "none", "\u200b?"]
    frame = pd.DataFrame({f"x{j}": [*numbers, "NA", word] * 9 for j, word in enumerate(words)})
    frame.assign(y=np.arange(len(frame)) / 7).to_csv(tmp_path / "t.csv", index=False)
    table = elmwood.read_table(tmp_path / "t.csv")
    from_file, from_frame = (learn_encoder(as_table(X)) for X in (table.X, frame))
    if numbers:
        assert from_frame.kinds() == from_file.kinds() == dict.fromkeys(frame, "number")
        assert from_frame.numbers.centre.tolist() == [2.5] * len(words)
    else:
        answers = {"x1", "x4", "x5", "x6", "x7"}
        assert set(from_file.kinds()) == answers
        assert {name for name, kind in from_frame.kinds().items() if kind != "ignored"} == answers
