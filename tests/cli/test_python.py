"""A model predicts the same from the command line and from Python, wherever it was fitted."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import elmwood
from elmwood import ELMClassifier, ELMRegressor


@pytest.fixture
def flats(run):
    rng, count = np.random.default_rng(0), 300
    zips, towns = rng.integers(4, size=(2, count))
    days, area = rng.integers(300, size=count), rng.integers(500, 2500, size=count)
    spellings = [str, str.upper, str.lower, " {} ".format]
    names = np.array(["Bern", "Chur", "St. Gallen", "Genève"])[towns]
    frame = pd.DataFrame(
        {
            "zip": np.array(["01067", "01069", "80331", "10115"])[zips],
            "town": [
                spellings[k](n) for k, n in zip(rng.integers(4, size=count), names, strict=True)
            ],
            "lift": rng.choice(["TRUE", "false", "?"], count),
            "floor": np.where(rng.random(count) < 0.1, -999, rng.integers(9, size=count)),
            "area": [f"{each:,} ft" for each in area],
            "let on": (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime(
                "%d/%m/%Y"
            ),
            "rent": zips**2 + 3 * (towns % 2) + area / 500 + days / 100,
        }
    )
    frame.to_csv("flats.csv", index=False)
    return frame


def by_command(run, source="flats.csv"):
    return run(f"predict m.elm {source}").frame["prediction"].to_numpy()


@pytest.mark.parametrize("columns", [["zip", "town"], slice(None)])
def test_a_model_of_the_command_line_takes_what_other_readers_make_of_its_file(run, flats, columns):
    flats.loc[:, columns].assign(rent=flats["rent"]).to_csv("flats.csv", index=False)
    missing = "" if isinstance(columns, list) else "--missing -999"
    assert run(f"fit flats.csv {missing} --set n_nodes=40 -o m.elm").status == 0
    model, expected, frame = elmwood.load("m.elm"), by_command(run), pd.read_csv("flats.csv")
    renamed, array = frame.rename(columns=str.upper), frame.drop(columns="rent").to_numpy()
    for rows in (frame, renamed, array, pl.read_csv("flats.csv"), pa.table(frame)):
        np.testing.assert_allclose(model.predict(rows), expected, atol=1e-5)
    # Alone, a date such as 03/04/2024 could be read in two ways.
    alone = [model.predict(frame[i : i + 1])[0] for i in range(9)]
    np.testing.assert_allclose(alone, expected[:9], atol=1e-5)


def test_a_model_of_python_predicts_alike_on_the_command_line(run, flats):
    flats["size"] = np.float32([0.1, 0.25, 1 / 3])[flats.index % 3]
    flats["note"] = np.array(["None", "NA", "ok", "?", ""])[flats.index % 5]
    flats.drop(columns=["area", "let on"]).to_csv("flats.csv", index=False)
    frame = pd.read_csv("flats.csv").astype({"zip": "category", "size": "category"})
    model = ELMRegressor(40, random_state=0).fit(frame.drop(columns="rent"), frame["rent"])
    elmwood.save(model, "m.elm")
    np.testing.assert_allclose(by_command(run), model.predict(frame), atol=1e-5)
    assert not run("predict m.elm flats.csv").err


def test_durations_go_through_parquet(run, flats):
    frame = pd.DataFrame({"wait": pd.to_timedelta(flats["rent"], "h")})
    frame.assign(rent=flats["rent"]).to_parquet("waits.parquet")
    elmwood.save(ELMRegressor(5).fit(frame, flats["rent"]), "python.elm")
    assert run("fit waits.parquet --set n_nodes=5 -o command.elm").status == 0
    for name in ("python.elm", "command.elm"):
        found = run(f"predict {name} waits.parquet").frame["prediction"]
        np.testing.assert_allclose(found, elmwood.load(name).predict(frame), atol=1e-5)


@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
def test_a_model_keeps_the_reading_of_its_table(run, flats, learn):
    table = elmwood.read_table("flats.csv", missing="-999")
    model = getattr(ELMRegressor(40, random_state=0), learn)(table.X[:250], table.y[:250])
    elmwood.save(model, "m.elm")
    expected = model.predict(table.X)
    np.testing.assert_allclose(by_command(run), expected, atol=1e-5)
    np.testing.assert_allclose(
        model.predict(elmwood.read_table("flats.csv", like=model).X), expected
    )
    assert run("evaluate m.elm flats.csv --json").json["targets"] == ["rent"]


def test_a_stream_reads_later_frames_as_its_first_table(flats):
    table, frame = elmwood.read_table("flats.csv", missing="-999"), pd.read_csv("flats.csv")
    first, second = (ELMRegressor(9, random_state=0) for _ in range(2))
    for model, rest in ((first, table.X[100:]), (second, frame[100:])):
        model.partial_fit(table.X[:100], table.y[:100]).partial_fit(rest, table.y[100:])
        model.forget(rest[:20], table.y[100:120])
    np.testing.assert_allclose(second.predict(frame), first.predict(table.X), atol=1e-6)


def test_the_reading_follows_other_columns_and_targets(run, flats):
    table = elmwood.read_table("flats.csv")
    X = table.X.select(["area", "town"]).append_column("rent", pa.array(table.y))
    model = ELMClassifier(20, random_state=0).fit(X, np.where(table.y > 9, "dear", "cheap"))
    elmwood.save(model, "m.elm")
    flats[["rent", "town", "area"]].to_csv("few.csv", index=False)
    assert by_command(run, "few.csv").tolist() == model.predict(X).tolist()


def test_exact_levels_stay_apart_in_python(run, flats):
    flats.assign(town=flats["town"].str.strip().str.title()).to_csv("flats.csv", index=False)
    assert run("fit flats.csv --exact town --set n_nodes=9 -o m.elm").status == 0
    with pytest.warns(UserWarning, match="'town': 300 of 300"):
        elmwood.load("m.elm").predict(pd.read_csv("flats.csv").assign(town="bern"))


def test_the_reading_holds_no_level_that_came_once(run, flats, tmp_path):
    flats["owner"] = ["only.once@example.org", *(f"o{i % 40}" for i in range(1, len(flats)))]
    flats.to_csv("flats.csv", index=False)
    assert run("fit flats.csv --target rent --set n_nodes=9 -o m.elm").status == 0
    assert b"only.once" not in (tmp_path / "m.elm").read_bytes()


def test_a_command_tells_of_unknown_levels_once(run, flats, tmp_path):
    assert "Not seen" not in run("fit flats.csv --set n_nodes=9 -o m.elm").err
    flats.loc[:59, "town"] = "Zug"
    (tmp_path / "parts").mkdir()
    for name, rows in {"new": flats, "parts/a": flats[:30], "parts/b": flats[30:]}.items():
        rows.to_csv(f"{name}.csv", index=False)
    for line in (
        "predict m.elm new.csv --interval 0.9 --outside",
        "predict m.elm parts",
        "evaluate m.elm new.csv",
        "fit flats.csv --test new.csv --repeats 2 --set n_nodes=9",
    ):
        said = run(line).err
        assert said.count("Not seen") == said.count("'town': 60 of 300 rows ('Zug')") == 1
    assert "60 of 300" in run("evaluate m.elm new.csv --json").json["notes"][-1]


def test_a_file_of_codes_is_refused(run, flats):
    assert run("fit flats.csv --set n_nodes=9 -o m.elm").status == 0
    flats.assign(town=flats.index % 4).to_csv("codes.csv", index=False)
    assert "Error: Column 'town' held levels" in run("predict m.elm codes.csv").err


def test_a_level_that_pandas_merged_with_blanks_is_told_of(tmp_path):
    path = tmp_path / "cover.csv"
    path.write_text("cover,y\n" + "None,0\nFull,5\n,9\n" * 20)
    data = elmwood.read_table(path, target="y")
    model = elmwood.ELMRegressor(5, random_state=0).fit(data.X, data.y)
    with pytest.warns(UserWarning, match="'cover' has missing values and no 'None'"):
        model.predict(pd.read_csv(path))
    kept = pd.read_csv(path, keep_default_na=False)
    np.testing.assert_allclose(model.predict(kept), model.predict(data.X))
