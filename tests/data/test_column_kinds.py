"""Equal values match in any type, and a column of another kind is refused by name."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from elmwood import ELMRegressor

CODES = np.arange(60) % 3
DAYS = pd.Series(pd.date_range("2024-01-01", periods=60))
WAITS = pd.Series(pd.to_timedelta(np.arange(60), "h"))
TOWNS = pd.Series(np.array(["Bern", "Chur", "Zug"])[CODES])
FORMS = {
    "pandas": lambda frame: frame,
    "short": lambda frame: frame[:6],
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "numpy": lambda frame: frame.to_numpy(),
}


def fitted(column, y=CODES):
    model = ELMRegressor(5, node="linear", alpha=1e-9, random_state=0)
    return model.fit(pd.DataFrame({"c": column}), 1.0 * y)


def levels(*values, dtype=None):
    return pd.Series(np.array(values, dtype)[CODES]).astype("category")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("before", "now"),
    [
        (TOWNS, CODES),
        (TOWNS, CODES + 100.0),
        (TOWNS, CODES.astype(str)),
        (TOWNS, pd.Categorical(CODES)),
        (TOWNS, CODES > 0),
        (TOWNS, DAYS),
        (levels("01067", "80331", "10115"), CODES),
        (levels(10, 20, 30), TOWNS),
        (DAYS, DAYS.astype("datetime64[ms]").astype("int64")),
        (DAYS, DAYS.astype("int64").astype(str)),
        (DAYS, np.where(CODES, 19723.0, np.nan)),
        (DAYS.astype(str), CODES),
        (DAYS, TOWNS),
        (DAYS, WAITS),
        (CODES, DAYS),
        (CODES, DAYS.astype(str)),
        (CODES, DAYS.dt.date),
        (CODES, TOWNS),
        (CODES, TOWNS.astype("category")),
        (CODES, WAITS),
        (WAITS, WAITS.astype("int64")),
    ],
)
def test_a_column_of_another_kind_is_refused_by_name(before, now, form):
    with pytest.raises(ValueError, match=r"Column 'c' (held|holds)"):
        fitted(before).predict(FORMS[form](pd.DataFrame({"c": now})))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("before", "now"),
    [
        (levels(0.1, 0.2, 1 / 3, dtype="float32"), levels(0.1, 0.2, 1 / 3).astype(float)),
        (levels(0.1, 0.2, 1 / 3), levels(0.1, 0.2, 1 / 3, dtype="float32")),
        (levels(0.1, 0.2, 0.3, dtype="float32"), levels("0.1", "0.20", "0.3").astype(str)),
        (levels(0, 1, 2), 1.0 * CODES),
        (levels(0.0, 1.0, 2.0), CODES.astype("uint8")),
        (levels(0, 1, 2), [Decimal(f"{code}.0") for code in CODES]),
        (levels("0.0", "1.0", "2.0"), CODES),
        (levels("01067", "80331", "10115"), np.array([1067, 80331, 10115])[CODES]),
        (levels(2**60, 2**60 + 1, 7), np.array([2**60, 2**60 + 1, 7])[CODES]),
        (levels(False, True, True), CODES.clip(0, 1)),
        (levels(0, 1, 1), CODES > 0),
        (levels("false", "true", "true"), CODES > 0),
        (TOWNS.astype("category"), TOWNS),
        (TOWNS, TOWNS.astype(pd.CategoricalDtype(["Zug", "Biel", "Chur", "Bern"]))),
        (TOWNS, TOWNS.str.upper() + " "),
        (DAYS[CODES].astype("category").to_numpy(), DAYS[CODES].dt.date.to_numpy()),
        (pd.Categorical(DAYS[CODES]), DAYS[CODES].dt.date.to_numpy()),
        (DAYS, DAYS.astype(str)),
        (DAYS.astype(str), DAYS.astype("datetime64[ns]")),
        (WAITS, WAITS.astype("timedelta64[ns]")),
        (CODES, CODES.astype(str)),
    ],
)
def test_equal_values_match_in_any_type(before, now, form):
    model = fitted(before)
    found = model.predict(FORMS[form](pd.DataFrame({"c": now})))
    expected = model.predict(pd.DataFrame({"c": before}))
    np.testing.assert_allclose(found, expected[: len(found)], atol=1e-5)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("before", [DAYS, WAITS, CODES])
@pytest.mark.parametrize("dtype", [float, object, "datetime64[us]"])
@pytest.mark.filterwarnings("ignore:Not seen in training")
def test_a_column_of_missing_values_has_no_kind(before, dtype, form):
    rows = pd.DataFrame({"c": pd.Series([None] * 30, dtype=dtype)})
    np.testing.assert_allclose(fitted(before).predict(FORMS[form](rows)), 1, atol=0.05)


@pytest.mark.parametrize(
    ("before", "new"),
    [
        (levels(20_000_000, 1, 2), 20_000_001),
        (levels(10, 20, 30), "other"),
        (levels("a", "A", "b"), "B"),
        (TOWNS, "500"),
    ],
)
def test_a_level_that_only_resembles_one_is_new(before, new):
    with pytest.warns(UserWarning, match="'c': 1 of 1 rows"):
        assert fitted(before).predict(pd.DataFrame({"c": [new]})) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("before", "now"),
    [
        (levels("1", "2", "3+"), ["0", "1", "2", "3+"] * 20),
        (levels("1", "2", "3+"), [0] + [1, 2] * 40),
        (levels("1", "2", "3+"), [0, 1] * 40),
        (levels("1", "2", "3+"), [1, 2, 7] * 20),
        (levels(0, 1, 2), CODES + 1),
        (levels(1, 2, 3), [0, 1, 2, 3] * 20),
    ],
)
def test_new_levels_that_are_digits_are_not_taken_for_codes(before, now):
    with pytest.warns(UserWarning, match="Not seen in training"):
        fitted(before).predict(pd.DataFrame({"c": now}))


@pytest.mark.parametrize("form", ["pandas", "polars", "arrow", "numpy"])
@pytest.mark.parametrize(
    ("before", "now"),
    [
        (levels("2", "4", "more"), CODES),
        (levels("studio", "1", "2"), CODES),
        (levels("1", "2", "3+"), CODES + 1),
        (levels(1, 2, 3), CODES.astype(str)),
        (levels(0, 10, 20), 1.0 * CODES),
    ],
)
def test_codes_are_refused_though_some_levels_are_digits(before, now, form):
    with pytest.raises(ValueError, match=r"Column 'c' held levels .* integer codes"):
        fitted(before).predict(FORMS[form](pd.DataFrame({"c": now})))


def test_a_stream_keeps_its_columns_kinds():
    frame = pd.DataFrame({"town": TOWNS, "wait": WAITS, "day": DAYS})
    model = ELMRegressor(5, random_state=0)
    for start in range(0, 60, 10):
        model.partial_fit(frame[start : start + 10], CODES[start : start + 10])
    model.predict(frame.assign(day=datetime.date(2024, 1, 9)))
    for name in frame:
        with pytest.raises(ValueError, match=f"Column '{name}' held"):
            model.partial_fit(frame.assign(**{name: CODES}), CODES)
