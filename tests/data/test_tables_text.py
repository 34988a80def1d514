"""Delimited text, however it was saved, gives the table that was meant."""

import csv
import datetime
import io
import random

import pyarrow as pa
import pytest

from elmwood import read_table

NAMES = ["größe", "weight", "home town", "joined", "outcome"]


def people(n_rows=40, seed=0):
    rng = random.Random(seed)
    return [
        [
            round(rng.uniform(-3, 3), 2),
            rng.randint(500, 5000),
            rng.choice(["Genève", "São Paulo", "St. John's, NL"]),
            datetime.datetime(2023, 1, 1) + datetime.timedelta(rng.randint(0, 500)),
            rng.choice(["yes", "no"]),
        ]
        for _ in range(n_rows)
    ]


ROWS = people()


def saved(rows=ROWS, names=NAMES, number=str, date="%Y-%m-%d", **dialect):
    text = io.StringIO()
    writer = csv.writer(text, **{"lineterminator": "\n", **dialect})
    writer.writerows([names] if names else [])
    writer.writerows([number(a), number(b), c, d.strftime(date), e] for a, b, c, d, e in rows)
    return text.getvalue()


def continental(value):
    return f"{value:,}".translate(str.maketrans(".,", ",."))


def with_line(line, at, text=None):
    lines = (text or saved()).splitlines()
    return "\n".join([*lines[:at], line, *lines[at:]]) + "\n"


@pytest.fixture
def read(tmp_path):
    def read(content, *arguments, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, *arguments, **options)

    return read


def rows_of(data):
    columns = [*data.X.columns, *data.targets.columns]
    return [list(row) for row in zip(*(cells.to_pylist() for cells in columns), strict=True)]


FORMS = {
    "clean": saved(),
    "semicolons": saved(delimiter=";"),
    "tabs": saved(delimiter="\t"),
    "bars": saved(delimiter="|"),
    "spaces": saved(delimiter=" "),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "single quotes": saved(quotechar="'", quoting=csv.QUOTE_ALL),
    "padded": saved(delimiter=";").replace(";", "; "),
    "crlf": saved(lineterminator="\r\n"),
    "cr": saved(lineterminator="\r"),
    "no last line end": saved().rstrip(),
    "trailing separator": saved().replace("\n", ",\n"),
    "bom": saved().encode("utf-8-sig"),
    "utf-16": saved(delimiter="\t").encode("utf-16"),
    "utf-16 without bom": saved().encode("utf-16-le"),
    "utf-32": saved().encode("utf-32"),
    "cp1252": saved().encode("cp1252"),
    "decimal commas": saved(number=lambda x: str(x).replace(".", ","), delimiter=";"),
    "quoted decimal commas": saved(number=lambda x: str(x).replace(".", ",")),
    "thousands points": saved(number=continental, delimiter=";"),
    "thousands points and tabs": saved(number=continental, delimiter="\t"),
    "quoted thousands points": saved(number=continental),
    "thousands commas": saved(number="{:,}".format),
    "thousands spaces": saved(
        number=lambda x: continental(x).replace(".", "\u202f"), delimiter=";"
    ),
    "exponents": saved(number="{:.5E}".format),
    "typographic minus": saved(number=lambda x: str(x).replace("-", "−")),
    "day first": saved(date="%d/%m/%Y"),
    "month first": saved(date="%m/%d/%Y"),
    "dotted dates": saved(date="%d.%m.%Y"),
    "short years": saved(date="%d-%b-%y"),
    "month names": saved(date="%B %d, %Y"),
    "times": saved(date="%Y-%m-%dT00:00:00Z"),
    "title": "Members, 2023\n\n" + saved(),
    "padded title": "Members,,,,\n,,,,\n" + saved(),
    "long preamble": "".join(f"Setting {k}: on\n" for k in range(30)) + saved(delimiter=";"),
    "sep line": "sep=;\n" + saved(delimiter=";"),
    "comments": "# made by hand\n" + with_line("# checked up to here", 20),
    "units": with_line("m,g,,,", 1),
    "dashes as units": with_line("-,-,,,", 1),
    "blank lines": "\n\n" + with_line("", 5) + "\n\n",
    "empty rows": with_line(",,,,", 5) + ",,,,\n,,,,\n",
    "joined files": with_line(",".join(NAMES), 20),
    "totals": saved() + "12.5,99999,Total,,\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_table_in_training_and_later(read, form):
    data = read(FORMS[form])
    assert data.X.column_names == NAMES[:-1]
    assert rows_of(data) == ROWS
    assert rows_of(read(FORMS[form], "outcome", like=read(saved()))) == ROWS
    assert rows_of(read(saved(), "outcome", like=data)) == ROWS


@pytest.mark.parametrize("form", ["day first", "month first", "thousands points", "spaces"])
def test_one_row_is_read_as_in_training(read, form):
    header, *lines = FORMS[form].splitlines()
    training = read(FORMS[form])
    for line, row in zip(lines[:6], ROWS, strict=False):
        assert rows_of(read(f"{header}\n{line}\n", like=training)) == [row[:-1]]
        assert rows_of(read(f"{line}\n", like=training)) == [row[:-1]]


def test_later_columns_are_found_in_any_order_and_spelling(read):
    later = "JOINED,Home_Town,extra,Weight,Größe\n2023-02-01,GENÈVE ,x,7,1.5\n"
    expected = [1.5, 7, "Genève", datetime.datetime(2023, 2, 1)]
    assert rows_of(read(later, like=read(saved()))) == [expected]


def test_one_row_of_categories_is_not_taken_for_a_header(read):
    training = read("sun,low,yes\nsun,high,no\nrain,low,yes\nsun,low,yes\n")
    assert rows_of(read("rain,high\n", like=training)) == [["rain", "high"]]


@pytest.mark.parametrize(
    ("training", "later", "expected"),
    [
        ("town,y\nNew York,1\nSan Jose,2\nNew York,1\n", "town\nNew York\nSan Jose\n", 0),
        ("town,y\nNew York,1\nSan Jose,2\nNew York,1\n", "New York\nSan Jose\n", 0),
        ("x;y\n1,5;1\n2,25;2\n3,5;1\n", "x\n1,5\n2,25\n", 1),
        ("x;y\n1,5;1\n2,25;2\n3,5;1\n", "1,5\n2,25\n", 1),
        ("x,y\n1.5,1\n2.25,2\n3.5,1\n", "x;y\n1,5;1\n2,25;2\n", 1),
        ("x,y\n1.5,1\n2.25,2\n3.5,1\n", "x y\n1.5 1\n2.25 2\n", 1),
        ("1.5 1\n2.25 2\n3.5 1\n", "1.5\n2.25\n", 1),
        ("1.5 1\n2.25 2\n3.5 1\n", "1.5,1\n2.25,2\n", 1),
    ],
)
def test_a_lone_input_column_is_not_split(read, training, later, expected):
    values = [["New York", "San Jose"], [1.5, 2.25]][expected]
    assert read(later, like=read(training)).X.column(0).to_pylist() == values


@pytest.mark.parametrize(
    "content",
    [
        "1.5,2,7\n-3.25,4,8\n5.5,6,9\n",
        "1,5;2;7\n-3,25;4;8\n5,5;6;9\n",
        "1,5\t2\t7\n-3,25\t4\t8\n5,5\t6\t9\n",
        "   1.5   2  7 \r\n -3.25   4  8\r\n\r\n   5.5\t6  9  ",
        "  1.5   2\t7\n-3.25   4\t8\n  5.5   6\t9\n",
        "1.5, 2, 7\n-3.25, 4, 8\n5.5, 6, 9\n",
    ],
)
def test_a_file_without_a_header_loses_no_row(read, content):
    data = read(content, task="regress")
    assert data.X.column_names == ["column1", "column2"]
    assert rows_of(data) == [[1.5, 2, 7], [-3.25, 4, 8], [5.5, 6, 9]]


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("0,1,2\n5.5,6.5,1.5\n7.5,3.5,2.5\n", ["0", "1"]),
        ("2020,2021,2022\n5.5,6.5,1.5\n7.5,3.5,2.5\n", ["2020", "2021"]),
        ("# x z y\n5.5 6.5 1.5\n7.5 3.5 2.5\n", ["x", "z"]),
        ('"x" "z" "y"\n"1" 5.5 6.5 1.5\n"2" 7.5 3.5 2.5\n"3" 1.5 2.5 3.5\n', ["column1", "x", "z"]),
        ("a, cm;b, kg;y\n5,5;6,5;1,5\n7,5;3,5;2,5\n", ["a, cm", "b, kg"]),
        ("sky,wind,play\nsun,low,yes\nsun,high,no\nrain,low,no\n", ["sky", "wind"]),
    ],
)
def test_unusual_headers(read, content, names):
    assert read(content).X.column_names == names


def test_awkward_text_survives_in_names_and_cells(read):
    words = ["<b>x</b>", 'it\'s "a"', "=1+1", "größe", "two\nlines", "C:\\dir\\", "a;b|c", "'q'"]
    text = io.StringIO()
    rows = [[words[(i + j) % 8] for j in range(8)] for i in range(32)]
    csv.writer(text).writerows([[f"{word} {j}" for j, word in enumerate(words)], *rows])
    assert rows_of(read(text.getvalue())) == rows


@pytest.mark.parametrize("seed", range(25))
def test_random_tables_come_back_as_written(read, seed):
    rng = random.Random(seed)
    words = ["red", "New York", "a,b", "c;d", "it's", 'say "hi"', "x\ty", "é", "'70s", "5'", "a|b"]
    makers = [
        lambda pool: round(rng.gauss(0, 100), 2),
        lambda pool: rng.randint(-9, 9),
        rng.choice,
    ]
    columns = [(rng.choice(makers), rng.sample(words, 3)) for _ in range(rng.randint(1, 6))]
    n_rows = rng.choice([5, 30, 300])
    rows = [[*(make(pool) for make, pool in columns), rng.random()] for _ in range(n_rows)]
    separator, text = rng.choice(",;\t|"), io.StringIO()
    mark = rng.choice(".,") if separator != "," else "."
    writer = csv.writer(text, delimiter=separator, lineterminator=rng.choice(["\n", "\r\n"]))
    writer.writerow([f"name {j}" if seed % 2 else f"v{j}" for j in range(len(rows[0]))])
    for row in rows:
        writer.writerow([str(c).replace(".", mark) if isinstance(c, float) else c for c in row])
    assert rows_of(read(text.getvalue())) == rows


def test_a_code_page_is_named_can_be_chosen_and_is_remembered(read):
    content = "город,y\nМосква,1.5\nКазань,2.5\nМосква,3.5\n".encode("cp1251")
    assert any("cp1252" in note and "encoding=" in note for note in read(content).notes)
    with pytest.raises(ValueError, match=r"no column 'город'.*read as cp1252"):
        read(content, "город")
    data = read(content, encoding="cp1251")
    assert read(content, like=data).X["город"].to_pylist() == ["Москва", "Казань", "Москва"]


@pytest.mark.parametrize("header", ["a~b~y\n", ""])
def test_a_chosen_separator_and_missing_value_are_remembered(read, header):
    content = header + "1.5~-999~1\n2.5~7~0\n"
    data = read(content, separator="~", missing="-999")
    assert rows_of(read(content, like=data)) == [[1.5, None], [2.5, 7]]


def test_known_words_are_never_taken_for_units_or_totals(read):
    rows = "".join(f"{k}.5,{['Good', 'Average'][k % 2]},{k}\n" for k in range(20))
    training = read("x,grade,y\n" + rows + "refused,Good,3\n")
    later = read("x,grade\nrefused,\n1.5,Good\n2.5,Good\n3.5,Average\n", like=training)
    assert later.X["x"].to_pylist() == [None, 1.5, 2.5, 3.5]


def test_commas_in_a_category_set_no_convention(read):
    training = read("x,rooms,y\n" + '1.234,"1,2",1\n2.345,hall,0\n3.456,attic,1\n' * 9)
    assert training.X["x"][0].as_py() == 1.234
    assert rows_of(read('x,rooms\n1.234,"1,2"\n', like=training)) == [[1.234, "1,2"]]


def test_empty_rows_keep_their_places(read):
    data = read("x,y\n1,1.5\n,\n2,2.5\nNA,3.5\n,\n")
    assert data.kept.tolist() == [True, False, True, True]
    assert read("x\n1\n\n2\n\n", like=data).kept.tolist() == [True, False, True]
    with pytest.raises(ValueError, match="row 3 of column 'x'"):
        read("x,y\n1,1\n,\n2z,2\n", like=data)


def test_a_rare_ragged_line_is_left_out_with_a_note(read):
    rows = people(1500)
    data = read(with_line("1,2,3", 700, saved(rows)))
    assert rows_of(data) == rows
    assert data.kept.tolist() == [True] * 699 + [False] + [True] * 801
    assert "Left out ragged rows: 1 (line 701 has 3 cells, not 5)." in data.notes


@pytest.mark.parametrize(("late", "value"), [("n.a.", None), ('"1,234.5"', 1234.5), (" ", None)])
def test_a_late_surprise_in_a_plain_column(read, late, value):
    data = read("x,z,y\n" + "1.5,2.5,1\n2.5,NA,0\n" * 300 + f"{late},3.5,1\n")
    assert data.X.schema.types == [pa.float64()] * 2
    assert rows_of(data)[-2:] == [[2.5, None, "0"], [value, 3.5, "1"]]


def test_late_thousands_follow_the_decimal_commas(read):
    data = read("x;n;y\n" + "1,5;20;1\n2,5;30;0\n" * 300 + "1,5;1.234;1\n")
    assert rows_of(data)[-1] == [1.5, 1234, "1"]


def test_a_large_file_with_a_late_accent(read):
    body = b"x,town,y\n" + (b"1.5," + b"Bern" * 50 + b",1\n") * 90_000
    assert rows_of(read(body + "2.5,é,0\n".encode()))[-1] == [2.5, "é", "0"]
    with pytest.raises(ValueError, match="not UTF-8 throughout"):
        read(body + "2.5,é,0\n".encode("cp1252"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("\n \n", "no rows"),
        ("a,b,y\n", "no rows"),
        (random.Random(0).randbytes(5000), "binary file"),
        ('{"a": [1, 2]}', "JSON file"),
        ("<!DOCTYPE html><p>Not found</p>", "HTML"),
        ("x\n1\n2\n", "one column"),
        ("a,a,y\n1,2,3\n4,5,6\n", "more than one column is named 'a'"),
        (with_line("1,2,3", 1), "line 2 has 3 cells, not 5"),
        (with_line("1,2,3", 7), "line 8 has 3 cells, not 5"),
        (with_line("1,2,3,4,5,6", 30), "line 31 has 6 cells, not 5"),
        (saved(people(1500))[:-20], "line 1501 has"),
        ("a,b,y\n1,2,3\n4,5\n6,7,8,9\n", "line 3 has 2 cells|line 4 has 4 cells|header has 3"),
        ('a,y\n1,x\n2,"z\n3,x\n4,z\n', "quote"),
        ("a,y\n1,5,0\n2,5,1\n3,5,0\n4,5,1\n", "the header has 2 names but the rows have 3"),
        ("a,y\n1.5,1\ninf,2\n2.5,1\n", "row 2 of column 'a' is infinite"),
        ("a,y\n1.5,1\n2.5,\n3.5,2\n", "'y' is missing in 1 of 3 rows, first in row 2"),
        ("a;y\n1.234;1\n2.345;2\n", "'1.234' can be read in two ways.*decimal_comma=True"),
        ("a,y\n01/02/2024,1\n03/04/2024,2\n", "two ways.*day_first=True"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_bad_files_get_one_line_with_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message) as caught:
        read(content)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("cell", ["1" * 10**5 + "x", '"' + "a, b; " * 10**4 + '"'], ids=len)
def test_long_cells(read, cell):
    assert (
        read("a,b,y\n" + f"{cell},1.5,1\n{cell},2.5,0\n" * 3).X["b"].to_pylist() == [1.5, 2.5] * 3
    )


def test_limits_on_columns_and_lines(read):
    with pytest.raises(ValueError, match="100,001 columns, and the limit is 100,000"):
        read(("1," * 100_000 + "1\n") * 2)
    with pytest.raises(ValueError, match="longer than the limit"):
        read("a,b\n" + "x" * 2**24)


def test_layout_options_override_what_would_be_guessed(read):
    data = read(
        "x\n1:1.234\n2:2.345\n",
        separator=":",
        skip=1,
        header=False,
        decimal_comma=True,
        task="regress",
    )
    assert rows_of(data) == [[1, 1234], [2, 2345]]
    data = read("7,8\n01/02/2024,5\n03/04/2024,2\n", header=True, day_first=True)
    assert data.X["7"][0].as_py() == datetime.datetime(2024, 2, 1)
    with pytest.raises(ValueError, match="one ASCII mark"):
        read(saved(), separator="::")
