"""Each file format, written by the library that belongs to it, and damaged at random."""

import bz2
import datetime
import gzip
import io
import lzma
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import sparse
from scipy.io import loadmat, savemat
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from elmwood import read_table
from elmwood._data.readers.formats import matrices, packed

X = np.random.default_rng(0).normal(size=(30, 3)).round(4)
Y = np.arange(30) % 2
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(label=Y)
CSV = FRAME.to_csv(index=False).encode()
ARFF = """% A comment
@RELATION 'the weather'
@ATTRIBUTE 'wind speed' NUMERIC
@attribute\tsky {sun, 'light rain', 'it\\'s größe'}
@attribute zone { 1, 2 }
@attribute day date "yyyy-MM-dd"
@attribute play {10, 20, 30}
@DATA
1.5, sun, 1, 2024-01-31, 10
%2.5,sun,1,2024-01-31,10
?, 'light rain', 2, 2024-02-01, 20
3, 'it\\'s größe', ?, ?, 30
"""
KEEL = """@relation r
@attribute Class{positive,negative}
@attribute A real[0.5, 25.3]
@attribute B integer [1, 9]
@inputs A, B
@outputs Class
@data
positive, 0.5, 1
negative, <null>, 9
positive , 25.3, 4
"""


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def zipped(**members):
    def write(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)

    return written(write)


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return written(book.save)


def matlab(**variables):
    return written(lambda file: savemat(file, variables, do_compression=True))


CELLS = [list(FRAME), *([*x, y] for x, y in zip(X.tolist(), Y.tolist(), strict=True))]
PARQUET = written(FRAME.to_parquet)
FILES = {
    "csv": CSV,
    "gzip": gzip.compress(CSV, mtime=0),
    "bzip2": bz2.compress(CSV),
    "xz": lzma.compress(CSV),
    "zstd": pa.compress(CSV, "zstd", asbytes=True),
    "zip": zipped(**{"folder/": "", "folder/t.csv": CSV, "__MACOSX/._t.csv": "x"}),
    "parquet": PARQUET,
    "xlsx": workbook(Cover=[["Read me"]], Data=[["Results"], [], *CELLS]),
    "zipped xlsx": zipped(book=workbook(Data=CELLS)),
    "libsvm": written(lambda file: dump_svmlight_file(X, Y, file, comment="made here")),
    "packed libsvm": bz2.compress(
        written(lambda file: dump_svmlight_file(X, Y, file, zero_based=False))
    ),
    "mat": matlab(X=X, y=Y, note="text", settings={"k": 1}),
    "mat across": matlab(x=X.T, t=Y[None]),
    "mat sparse": matlab(fea=sparse.csc_array(X), gnd=Y[:, None].astype("uint8")),
    "mat of one matrix": matlab(data=np.column_stack([X, Y])),
    "mat of vectors": matlab(a=X[:, 0], b=X[:, 1], c=X[:, 2], label=Y),
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    def loaded_here(data, wanted):
        return loadmat(io.BytesIO(data), variable_names=wanted, spmatrix=False)

    # A process for each sound MATLAB file would double these tests' time.
    monkeypatch.setattr(matrices, "_loaded", loaded_here)

    def read(content, *arguments, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, *arguments, **options)

    return read


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_numbers(read, name):
    data = read(FILES[name])
    np.testing.assert_allclose(np.array(data.X), X, rtol=1e-14)
    assert data.y.tolist() == Y.tolist()
    assert read(FILES[name], like=data).X.equals(data.X)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_arff(read, end):
    data = read(ARFF.replace("\n", end))
    assert data.X.to_pydict() == {
        "wind speed": [1.5, None, 3],
        "sky": ["sun", "light rain", "it's größe"],
        "zone": ["1", "2", None],
        "day": [datetime.datetime(2024, 1, 31), datetime.datetime(2024, 2, 1), None],
    }
    assert (data.reading.task, data.y.tolist()) == ("classify", [10, 20, 30])
    with pytest.raises(ValueError, match="line 13 has 2 cells, not 5"):
        read((ARFF + "1,sun\n").replace("\n", end))


def test_keel(read):
    data = read(KEEL)
    assert data.X.to_pydict() == {"A": [0.5, None, 25.3], "B": [1, 9, 4]}
    assert data.y.tolist() == ["positive", "negative", "positive"]


def test_libsvm_keeps_its_columns_in_a_later_file(read):
    data = read("-1\n+1 0:1 2:3 900000:5\n-1 2:4\n")
    assert data.y.tolist() == ["-1", "+1", "-1"]
    later = read("0 2:7 3:9", like=data)
    assert later.X.to_pylist() == [{"feature0": 0, "feature2": 7, "feature900000": 0}]


def test_libsvm_is_parsed_as_scikit_learn_does(read):
    content = b"# 1:2\r\n+1 qid:3 0:+.5\t2:1E-3  # 1:7\r\n\r\n-1\r\n 2.5 qid:4  1:-3. 2:0.1 \r\n"
    x, y = load_svmlight_file(io.BytesIO(content), zero_based=True)
    data = read(content, task="regress")
    np.testing.assert_array_equal(np.c_[data.X, data.y], np.c_[x.toarray(), y])


def test_matlab_labels_in_another_form_are_no_input(read):
    words = np.array([["no"], ["yes"]], dtype=object)[Y]
    content = matlab(act=words, feat=X, label=Y[:, None])
    assert read(content).X.column_names == ["feat1", "feat2", "feat3"]
    assert read(content, "act").y.tolist() == words[:, 0].tolist()
    assert read(content, "act").X.num_columns == 3


def test_a_matlab_file_that_crashes_scipy_is_refused(tmp_path):
    path = tmp_path / "table.mat"
    savemat(path, {"X": X, "größe": sparse.csc_array(Y[:, None]), "settings": {"k": 1}})
    assert read_table(path, target="größe").y.tolist() == Y.tolist()
    content = bytearray(path.read_bytes())
    content[177] = 157  # the type of X's cells
    for damaged in (content, FILES["mat"][:300]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="cut or damaged MATLAB"):
            read_table(path)


def test_matlab_variables_can_be_chosen(read):
    content = matlab(train=X, train_y=Y, test=X[:10], test_y=Y[:10])
    assert "'test', 'test_y'" in read(content).notes[0]
    assert read(content, sheet="test, test_y").y.tolist() == Y[:10].tolist()


def test_workbook_cells_keep_their_values(read):
    day = datetime.datetime(2024, 2, 1, 12, 30)
    rows = [["tiny", "exact", "typed", "day", "flag", 2024, "y"]]
    rows += [
        [1e-12, 1.234, "2,5", day, True, "#DIV/0!", 1],
        [3e20, 5.678, "3,25", day, False, 2, 0],
    ]
    first = {"tiny": 1e-12, "exact": 1.234, "typed": 2.5, "day": day, "flag": 1, "2024": None}
    assert read(workbook(Data=rows)).X.to_pylist()[0] == first


def test_a_sheet_can_be_chosen_and_is_remembered(read):
    content = workbook(First=CELLS, Second=CELLS[:21])
    assert "'First', not 'Second'" in read(content).notes[0]
    assert len(read(content, like=read(content, sheet="second")).X) == 20
    with pytest.raises(ValueError, match="no sheet 'Third'"):
        read(content, sheet="Third")


def test_parquet_types(read):
    columns = {
        "code": pa.array([10, 20, 10]).cast(pa.string()).dictionary_encode(),
        "text": pa.array(["1.5", None, "2"], pa.large_string()),
        "flag": [True, None, False],
        "day": pa.array([0, 1, 2], pa.date32()),
        "wait": pa.array([500, 1000, None], pa.duration("ms")),
        "gap": [float("nan"), 1.0, 2.0],
        "nested": [[1], [2], [3]],
        "y": ["a", "b", "a"],
    }
    data = read(written(lambda file: parquet.write_table(pa.table(columns), file)))
    epoch = datetime.datetime(1970, 1, 1)
    first = {"code": "10", "text": 1.5, "flag": 1, "day": epoch, "wait": 0.5, "gap": None}
    assert data.X.to_pylist()[0] == first


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FILES["gzip"][:-30], "cut, damaged"),
        (FILES["zstd"][:-30], "cut, damaged"),
        (FILES["xlsx"][:-30], "cut, damaged"),
        (PARQUET[:-30], "cut or damaged Parquet"),
        (b"MATLAB 7.3 MAT-file" + bytes(600), "'-v7'"),
        (matlab(images=np.zeros((4, 4, 4))), "Reshape"),
        (zipped(a=CSV, b=CSV), "holds 2 files"),
        (workbook(), "no rows"),
        ("1 1:2\n0 1:x\n", "LIBSVM.*'x'"),
        ("1 1:2\n0 1:\n", "LIBSVM"),
        ("1 1:2\n0 1:2 7\n", "LIBSVM.*7"),
        ("1 1:2\n0 2:1 2:3\n", "must rise"),
        ("1 1:2\n0 -1:1\n", "negative"),
        ("@relation r\n@attribute a real\n@data\n{0 1}\n", "sparse"),
        ("@relation r\n@attribute a real\n", "no @data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_files_name_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lambda data: zipped(table=data)])
def test_a_file_that_unpacks_too_far_is_refused(read, monkeypatch, pack):
    monkeypatch.setattr(packed, "UNPACKED_SIZE", 2**16)
    with pytest.raises(ValueError, match="which is the limit"):
        read(pack(b"0,0\n" * 2**16))


FUZZ = """
import pathlib, random, resource, sys, elmwood
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
folder, rng = pathlib.Path(sys.argv[1]), random.Random(0)
pieces = [b"", b",", b";", b'"', b"'", b"\\n", b"\\r", b" ", b"\\0", b"\\xff", b"\\\\", b"9e999"]
for sample in sorted(folder.iterdir()):
    first = elmwood.read_table(sample)
    for trial in range(int(sys.argv[2])):
        data = bytearray(sample.read_bytes())
        for _ in range(rng.randint(1, 4)):
            at, piece = rng.randrange(len(data) + 1), rng.choice(pieces)
            data[at : at + rng.choice([0, len(piece), len(piece), 20, 10**6])] = piece
        (folder / "damaged").write_bytes(data)
        try:
            elmwood.read_table(folder / "damaged", like=first if trial % 2 else None)
        except (ValueError, MemoryError) as error:
            assert "damaged: " in str(error) or "memory" in str(error), error
        except BaseException:
            print(sample.name, trial, bytes(data))
            raise
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_damaged_files_are_read_or_refused_within_caps(tmp_path):
    text = b"Title\nday;n;town;y\n" + b'31.01.2024;1.234,5 kg;"a;b";x\n01.02.2024;2,5 kg;c;y\n' * 5
    samples = {"arff": ARFF.encode(), "keel": KEEL.encode(), "text": text}
    samples |= {"spaces": b' 1.5  2\t"a b"\n 2.5  3\t"c"\n' * 5}
    samples |= {
        name: FILES[name] for name in ("csv", "xz", "zip", "parquet", "xlsx", "libsvm", "mat")
    }
    for name, content in samples.items():
        (tmp_path / name).write_bytes(content)
    command = [sys.executable, "-c", FUZZ, tmp_path, "16"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
