"""Files read in chunks mean what they mean when read whole."""

import gzip
import io
import pickle
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import csv, parquet
from torch.utils.data import DataLoader, TensorDataset

import elmwood
from elmwood import ELMClassifier, ELMRegressor, HiddenLayer, read_table, scan
from elmwood._data.readers import cache, joined
from elmwood._data.readers.formats import chunks
from elmwood._data.readers.formats import parquet as parquet_format
from elmwood._data.readers.formats.dialect import Dialect
from elmwood._data.readers.formats.lines import Lines
from elmwood._data.sources import survey

RNG = np.random.default_rng(0)
N = 3000
FRAME = pd.DataFrame(
    {
        "id": np.arange(N),
        "a": RNG.normal(size=N).round(4),
        "b": RNG.normal(size=N).round(4),
        "town": RNG.choice(["Oslo", "Köln", 'say "hi",\nthere'], N),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(900, size=N), "D"),
    }
).sort_values("a", ignore_index=True)
FRAME["id"] = FRAME.index
FRAME["price"] = (np.sin(FRAME.a) + FRAME.b + (FRAME.town == "Oslo")).round(4)
FRAME["kind"] = np.array(["low", "mid", "high"])[np.digitize(FRAME.a, [-0.5, 0.5])]
TEXT = FRAME.to_csv(index=False)
PLAIN = FRAME.drop(columns="town").to_csv(index=False).splitlines(keepends=True)


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(chunks, "_TEXT_BYTES", 30_000)
    monkeypatch.setattr(parquet_format, "_ROWS", (700, 700))
    monkeypatch.setattr(joined, "_SAMPLE_ROWS", (400, 400))
    monkeypatch.setattr(survey, "_POOL_ROWS", (1000, 1000))


def write(name, content):
    from pathlib import Path

    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pd.DataFrame):
        content.to_parquet(name, index=False, row_group_size=450)
    else:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def streamed(source, target="kind", **keywords):
    files = scan(source, **keywords).labelled(target, None, "labels")
    found = [data for _, data in files.datasets()]
    assert len(found) > 1
    return files, found


def rows(*datasets):
    return [row for data in datasets for row in zip(data.X.to_pylist(), data.y, strict=True)]


def with_lines(**changes):
    return "".join(changes.get(f"at{at}", line) for at, line in enumerate(PLAIN))


FORMS = {
    "plain": TEXT,
    "parquet": FRAME,
    "windows": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": "".join(PLAIN).replace("\n", "\r"),
    "utf-16": TEXT.encode("utf-16"),
    "code page": TEXT.encode("cp1252"),
    "gzip": gzip.compress(TEXT.encode()),
    "german": "Verkäufe\n\n"
    + FRAME.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "spaces": "".join(PLAIN).replace(",", "   "),
    "stray quotes": "".join(PLAIN).replace("low", '5" pipe'),
    "totals": "".join(PLAIN) + ",1,2,,3,Total\n",
    "empty rows": "".join(line + ",,,,,\n" * (at % 2) for at, line in enumerate(PLAIN)),
    "a long empty end": "".join(PLAIN) + ",,,,,\n" * 20_000,
    "joined files": with_lines(at1500=PLAIN[0] + PLAIN[1500]),
    "a late word for missing": with_lines(at2500="2499,refused,1,2020-01-01,1,mid\n"),
    "a late rare class": with_lines(at2500="2499,1,1,2020-01-01,1,odd\n"),
    "a late other spelling": with_lines(at2500="2499,1,1,2020-01-01,1,MID\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_chunks_are_read_as_the_whole_file_is(form):
    whole = read_table(write("t", FORMS[form]), "kind")
    files, found = streamed("t")
    assert files.reading == whole.reading
    assert rows(*found) == rows(whole)
    np.testing.assert_array_equal(np.concatenate([data.kept for data in found]), whole.kept)


def test_text_is_cut_only_where_the_parser_ends_a_row():
    def cells(text, escape):
        found = []
        parse = csv.ParseOptions(
            newlines_in_values=True,
            escape_char=escape or False,
            invalid_row_handler=lambda row: found.append(row.text) or "skip",
        )
        names = csv.ReadOptions(column_names=[*map(str, range(99))], use_threads=False)
        csv.read_csv(io.BytesIO(text), names, parse)
        return [row.rstrip("\r\n") for row in found]

    draw = random.Random(0)
    for escape in [None, "\\"] * 100:
        text = "".join(draw.choices(["a", '"', ",", "\n", "\r\n", '\\"'], k=60)).encode()
        blocks = [text[i : i + 7] for i in range(0, len(text), 7)]
        parts = list(chunks._cut(blocks, Dialect(",", '"', escape)))
        assert b"".join(parts) == text
        assert [row for part in parts for row in cells(part, escape)] == cells(text, escape)


@pytest.mark.parametrize("form", ["plain", "parquet"])
def test_on_the_same_nodes_files_give_the_model_that_memory_gives(form):
    frame = FRAME.assign(weight=RNG.integers(0, 3, N))
    write("t", frame if form == "parquet" else frame.to_csv(index=False))
    whole = read_table("t", "price", ignore="weight")
    settings = {"init": HiddenLayer(30, random_state=0).fit(whole.X), "alpha": 0.1}
    expected = ELMRegressor(**settings).fit(whole.X, whole.y, frame.weight)
    elmwood.save(ELMRegressor(**settings).fit(scan("t"), "price", "weight"), "m.elm")
    model = elmwood.load("m.elm")
    write("new", FRAME.drop(columns="price").iloc[:, ::-1])
    np.testing.assert_allclose(model.predict(scan("new")), expected.predict(whole.X), atol=1e-7)
    score = expected.score(whole.X, whole.y, frame.weight)
    assert model.score(scan("t"), sample_weight="weight") == pytest.approx(score)


def test_a_file_sorted_by_class_trains_and_labels_match_a_model_from_memory():
    model = ELMClassifier(50, random_state=0).fit(scan(write("t", TEXT)), "Kind")
    whole = read_table("t", "kind")
    in_memory = ELMClassifier(50, random_state=0).fit(whole.X, whole.y)
    assert model.score(scan("t")) > in_memory.score(whole.X, whole.y) - 0.03
    frame = FRAME[["a", "b"]].assign(is_high=FRAME.a > 0)
    model = ELMClassifier(20, random_state=0).fit(frame[["a", "b"]], frame.is_high)
    expected = model.score(frame, frame.is_high)
    assert model.score(scan(write("p", frame)), "is_high") == pytest.approx(expected)


def test_a_folder_is_its_files_in_counting_order():
    for number, start in enumerate(range(0, N, 250)):
        part = FRAME[start : start + 250]
        write(
            f"d/part-{number}.csv", (part.iloc[:, ::-1] if number % 2 else part).to_csv(index=False)
        )
    write("d/part-3b.csv", TEXT.partition("\n")[0] + "\n")
    write("d/_SUCCESS", "")
    write("d/.DS_Store", b"\0")
    files, found = streamed("d")
    assert (
        rows(*found) == rows(read_table(write("t", TEXT), "kind")) == rows(read_table("d", "kind"))
    )
    assert files.notes == ["Skipped files with no rows: 1. First in part-3b.csv."]


def test_folders_named_for_a_value_give_a_column():
    parquet.write_to_dataset(pa.Table.from_pandas(FRAME), "d", ["kind", "town"])
    found = sorted(rows(*streamed("d")[1]), key=lambda row: sorted(row[0].items()))
    whole = rows(read_table(write("t", FRAME), "kind"))
    assert found == sorted(whole, key=lambda row: sorted(row[0].items()))


@pytest.mark.parametrize("room", ["plenty", "runs out", "write fails"])
def test_text_is_parsed_once_where_there_is_room(room, monkeypatch):
    for number in range(3):
        write(f"d/{number}.csv", FRAME[1000 * number :][:1000].to_csv(index=False))
    with monkeypatch.context() as patch:
        patch.setattr("elmwood._data.readers.files.has_room", lambda _: False)
        expected = ELMRegressor(10, random_state=0).fit(scan("d"), "price").beta_
    parsed, parse, new_stream = [], Lines.table, pa.ipc.new_stream

    def failing(*arguments):
        if len(parsed) > 3:
            raise OSError("No space left on device")
        return new_stream(*arguments)

    monkeypatch.setattr(Lines, "table", lambda *each: parsed.append(each[0].data) or parse(*each))
    if room == "runs out":
        monkeypatch.setattr(cache, "has_room", lambda _: len(parsed) <= 3)
    elif room == "write fails":
        monkeypatch.setattr(pa.ipc, "new_stream", failing)
    data = scan("d")
    assert (ELMRegressor(10, random_state=0).fit(data, "price").beta_ == expected).all()
    assert (len(parsed) == len({each[:] for each in parsed})) == (room == "plenty")
    copied = pickle.loads(pickle.dumps(data))
    assert (ELMRegressor(10, random_state=0).fit(copied, "price").beta_ == expected).all()


def test_only_the_target_is_read_to_count_parquet(monkeypatch):
    asked, original = [], parquet.ParquetFile.iter_batches
    monkeypatch.setattr(
        parquet.ParquetFile, "iter_batches", lambda *a: asked.append(a[3]) or original(*a)
    )
    ELMRegressor(10, alpha=1).fit(scan(write("t", FRAME)), "price")
    assert ["price"] in asked


def test_rows_that_are_left_out_are_reported(monkeypatch):
    monkeypatch.setattr("elmwood._data.readers.formats.lines._ROWS_PER_RAGGED", 100)
    write("t", with_lines(at1000="1,2\n", at2500="3,4\n"))
    with pytest.warns(UserWarning, match=r"Left out ragged rows: 2 \(line 1001 has 2 cells"):
        ELMRegressor(10).fit(scan("t"), "price")
    data = scan(
        write("p", FRAME.assign(price=FRAME.price.where(FRAME.id > 999))), skip_unlabelled=True
    )
    ELMRegressor(10).fit(data, "price")
    assert data.notes == ["Left out rows with no 'price': 1,000."]


def damaged():
    content = bytearray(FRAME.to_parquet(row_group_size=450, write_page_checksum=True))
    content[len(content) // 2] ^= 1
    return bytes(content)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (FRAME, FRAME.rename(columns={"b": "c"}), "d/2: .* of d/1: it lacks 'b' and .* has 'c'"),
        (FRAME, FRAME.to_parquet()[:-99], "d/2: it is a cut or damaged Parquet"),
        (FRAME, damaged(), "d/2: it is a cut or damaged Parquet"),
        (FRAME, TEXT, "d/2: its format or separator differs"),
        (TEXT, gzip.compress(TEXT.encode())[:-99], "d/2: it is a cut, damaged"),
        (FRAME, FRAME.assign(b=FRAME.b.where(FRAME.id != 2500, np.inf)), r"row 2501 .*is infinite"),
        (FRAME, FRAME.assign(price=FRAME.price.where(FRAME.id != 2500)), "d/2: .* in row 2501"),
        ("".join(PLAIN), "".join(PLAIN)[:-20], "d/2: line 3001 has 4 cells"),
        (
            "".join(PLAIN),
            with_lines(at2500="1,3x,1,2020-01-01,1,mid\n"),
            r"row 2500 .*'3x'.* missing=",
        ),
    ],
    ids=range(9),
)
def test_a_bad_file_is_named(first, second, message):
    write("d/1", first)
    write("d/2", second)
    with pytest.raises(ValueError, match=message) as caught:
        ELMRegressor(10).fit(scan("d"), "price")
    assert "d/2" in str(caught.value)


def test_files_are_not_counted_twice_or_changed_midway():
    write("d/1", FRAME)
    with pytest.raises(ValueError, match="would count twice"):
        scan(["d", "d/1"])
    with pytest.raises(ValueError, match="Name the target"):
        ELMRegressor().fit(data := scan("d"))
    write("d/1", FRAME[1:])
    with pytest.raises(ValueError, match="d/1: it has changed"):
        ELMRegressor().fit(data, "price")


def test_batches_come_from_iterables_and_functions_and_once_from_an_iterator():
    import torch

    X, y = FRAME[["a", "b"]].to_numpy(), FRAME.price.to_numpy()
    pairs = [(X[i : i + 500], y[i : i + 500]) for i in range(0, N, 500)]
    loader = DataLoader(TensorDataset(torch.tensor(X), torch.tensor(y)), 500)
    model, *others = (
        ELMRegressor(20, random_state=0).fit(scan(each))
        for each in (pairs, lambda: iter(pairs), loader)
    )
    for other in others:
        np.testing.assert_allclose(other.predict(X), model.predict(X))
    once = scan(iter(pairs))
    with pytest.raises(ValueError, match="only once"):
        ELMRegressor().fit(once)
    np.testing.assert_allclose(model.predict(once), model.predict(X))
    with pytest.raises(ValueError, match="used up"):
        model.predict(once)
    with pytest.raises(TypeError, match="directly"):
        scan(X)
    with pytest.raises(ValueError, match="Only files"):
        scan(pairs, ignore="a")
