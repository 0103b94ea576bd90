"""Fitted models, each with new rows that try what an export could get wrong."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import timedelta, timezone
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from awkward import CATEGORICAL, MAX_TERMS, awkward_table
from fixtures.saved_models import PROBE
from jumps import jumpy_model, rows_at_jumps, with_table
from problems import PERIODS, cyclic_table

from pymars import MARS, BasisFunction, BoostedMARS, HingeFunction, MARSClassifier, SparseMARS, load
from pymars._model.factors import LevelSet
from pymars._model.records import Moments

N_TRAIN, N_NEW = 400, 40

AWKWARD = [
    "it's",
    'say "hi"',
    "a; b",
    "back\\slash\\",
    "two\nlines",
    "-- /* */ // #",
    "<b>&amp;</b>",
    "größe 日本 🙂",
    "=1+1",
    "{0} %s ??/ $x_^~|",
    "wild*?",
    "prediction",
]


@dataclass
class Case:
    model: object
    rows: pd.DataFrame  # the model's columns, then any offsets
    options: dict = field(default_factory=dict)

    def expected(self) -> pd.DataFrame:
        """What the estimator itself predicts, under the exports' names."""
        X = self.rows.iloc[:, : self.model.n_features_in_]
        X = X if hasattr(self.model, "feature_names_in_") else X.to_numpy()
        offset = self.rows[self.options["offset"]] if "offset" in self.options else None
        prediction = self.model.predict(X, offset)
        if prediction.ndim == 2:
            names = self.model._model.output_names
            return pd.DataFrame(prediction, columns=[f"prediction_{name}" for name in names])
        outputs = {"prediction": prediction}
        if hasattr(self.model, "classes_"):
            names = [f"probability_{label}" for label in self.model.classes_]
            outputs |= dict(zip(names, self.model.predict_proba(X, offset).T, strict=True))
        return pd.DataFrame(outputs)


CASES: dict[str, Callable[[], Case]] = {}


def case(build):
    CASES[build.__name__] = cache(build)
    return CASES[build.__name__]


def with_terms(model, terms, coefficients):
    """Swap in terms that no search could be relied on to find."""
    terms = (BasisFunction(), *terms)
    coefficients = np.reshape(coefficients, (len(terms), -1)).astype(float)
    moments = Moments(np.eye(len(terms))[0], np.eye(len(terms)), None, np.ones(1))
    swapped = {"terms": terms, "coefficients": coefficients, "moments": moments, "path": None}
    model._adopt(replace(model._model, **swapped))
    return model


def numbers(seed, n=N_TRAIN):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.normal(size=n), "b": rng.uniform(-5, 5, n)})
    return X, np.abs(X.a - 0.3) + np.maximum(X.b + 1, 0) / 3 + rng.normal(0, 0.1, n)


def wider():
    return numbers(1, N_NEW)[0] * 2


def mixed(seed, n):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "count": rng.integers(0, 90, n),
            "single": rng.normal(size=n).astype(np.float32),
            "gappy": np.where(rng.random(n) < 0.25, np.nan, rng.uniform(2, 8, n)),
            "flag": rng.random(n) < 0.5,
            "region": rng.choice(np.array(["east", "East", "west", "north", None]), n),
            "when": pd.Timestamp("1969-06-01") + pd.to_timedelta(rng.integers(0, 3e7, n), "s"),
            "unused": 1.0,
        }
    )
    days = (X.when - pd.Timestamp("1969-10-01")).dt.days
    y = (
        np.abs(X["count"] - 30) / 10
        + np.abs(X.single) * (1 + X.flag)
        + np.abs(X.gappy - 5).fillna(4)
        + 2 * (X.region.isna() | (X.region == "east"))
        + np.abs(days) / 50
    )
    return X, y + rng.normal(0, 0.05, n)


def mixed_case(**options):
    model = MARS(max_degree=2, **options).fit(*mixed(0, N_TRAIN))
    assert model._model.used == tuple(range(6))
    rows = mixed(1, N_NEW)[0]
    rows.loc[:2, "region"] = ["EAST", "unseen", "east "]
    rows.loc[3:4, "count"] = [2**31 - 1, -(2**31) + 1]
    rows.loc[5, "single"] = np.nan
    rows.loc[6:7, "when"] = [pd.NaT, pd.Timestamp("2031-03-04 05:06:07.250")]
    rows["flag"] = rows.flag.astype("boolean").mask(rows.index == 8)
    return Case(model, rows)


@case
def every_kind_of_column():
    return mixed_case()


@case
def smooth_and_clipped():
    return mixed_case(smooth=True, extrapolation="clip", max_terms=14)


@case
def guarded_gaps_of_format_1():
    path = Path(__file__).parents[1] / "fixtures" / "format_1" / "additive.model.json"
    return Case(load(path), PROBE)


@case
def coded_levels():
    rng = np.random.default_rng(0)
    choices = {"code": [0, 1, -7, None], "dose": [0.1, 1 / 3, 2, None], "on": [True, False, None]}
    X = pd.DataFrame({name: rng.choice(values, N_NEW) for name, values in choices.items()})
    X = X.astype({"code": "Int64", "dose": float, "on": "boolean"})
    model = MARS(categorical_features=list(X)).fit(X, rng.normal(size=N_NEW))
    sets = [(0, (0, -7)), (0, (1, None)), (1, (1 / 3, 2)), (1, (None,)), (2, (False,))]
    sets += [(2, (True, None))]
    terms = [BasisFunction([LevelSet(*levels)]) for levels in sets]
    X.loc[0, ["code", "dose"]] = [99, 0.3]
    return Case(with_terms(model, terms, 2.0 ** np.arange(7)), X)


@case
def dates_as_levels_and_merged_spellings():
    steps = np.arange(N_NEW)
    day = pd.Timestamp("1969-12-31") + pd.to_timedelta(steps % 3 * 25, unit="h")
    X = pd.DataFrame({"day": day.where(steps > 3), "side": np.where(steps % 2, "north", "south")})
    y = steps % 3 * (steps > 3) + 5 * (steps < 4) + 7 * (steps % 2)
    model = MARS(penalty=0, categorical_features=["day"]).fit(X, y)
    model._adopt(model._model.with_merged({"side": {"North": "north", "SOUTH": "south"}}))
    X.loc[4:5, "side"] = ["SOUTH", "North"]
    np.testing.assert_allclose(model.predict(X), y, atol=1e-9)
    return Case(model, X)


@case
def awkward_columns():
    """Less the codes above 2^53, which C, spreadsheets and ONNX refuse."""
    X, y = awkward_table()
    X = X.drop(columns="code")
    model = MARS(MAX_TERMS, categorical_features=CATEGORICAL[1:]).fit(X, y)
    rows = X.head(N_NEW).astype({"stars": int, "shop": "Int64", "price": float, "empty": float})
    return Case(model, rows.assign(**{n: pd.to_datetime(rows[n]) for n in ("day", "holiday")}))


@case
def awkward_text():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: rng.normal(size=2 * len(AWKWARD)) for name in AWKWARD})
    X["'; --"] = AWKWARD * 2
    model = MARS().fit(X, X.prediction.rename(AWKWARD[-3]))
    terms = [BasisFunction([HingeFunction(j, 0.0, (-1) ** j)]) for j in range(len(AWKWARD))]
    terms += [BasisFunction([LevelSet(len(AWKWARD), (level,))]) for level in AWKWARD]
    X.iloc[:2, -1] = ["wildcat", "2"]
    return Case(with_terms(model, terms, rng.normal(size=len(terms) + 1)), X)


@case
def awkward_labels():
    X = pd.DataFrame({"a": np.linspace(0, 3.99, 80)})
    labels = np.array(["=1+1", 'it\'s "so"; \\', "two\n*/ lines", "größe"])[X.a.astype(int)]
    return Case(MARSClassifier(max_terms=5).fit(X, labels), X[::4].reset_index(drop=True))


@case
def far_from_zero():
    X, y = numbers(0)
    moved = [X.assign(a=(X.a + 1e9).round(6), b=X.b * 1e-12) for X in (X, wider())]
    return Case(MARS().fit(moved[0], y), moved[1])


@case
def unnamed_and_sparse():
    X, y = numbers(0)
    return Case(SparseMARS().fit(X.to_numpy(), y), wider().set_axis(["x0", "x1"], axis=1))


@case
def counts_with_offset():
    X, y = numbers(0)
    rng = np.random.default_rng(2)
    offset = rng.normal(size=N_TRAIN)
    model = MARS(loss="poisson").fit(X, rng.poisson(np.exp(y + offset)), offset=offset)
    rows = wider().assign(**{"log exposure": [-900.0, *offset[1:N_NEW]]})
    return Case(model, rows, {"offset": "log exposure"})


@case
def shares_of_trials():
    X, y = numbers(0)
    shares = np.random.default_rng(2).binomial(9, y.rank(pct=True)) / 9
    return Case(MARS(loss="binomial").fit(X, shares, np.full(N_TRAIN, 9)), wider())


@case
def two_responses():
    X, y = numbers(0)
    model = MARS().fit(X, pd.DataFrame({"up": y, "Down!": X.a - y}), offset=X.b)
    return Case(model, wider(), {"offset": "b"})


@case
def two_classes():
    X, y = numbers(0)
    rows = wider()
    rows.loc[:1] = [[1e6, 0], [0.3, -1e6]]
    return Case(MARSClassifier().fit(X, y > y.median()), rows)


@case
def three_classes_with_offsets():
    X, y = numbers(0)
    offsets = np.random.default_rng(2).normal(size=(N_TRAIN, 3))
    model = MARSClassifier(max_terms=7).fit(X, 10 * np.digitize(y, [1, 2]) - 10, offset=offsets)
    offsets[:2] = [[2000, 0, -2000], [1000, 1001, 999]]
    rows = wider().join(pd.DataFrame(offsets[:N_NEW], columns=["o1", "o2", "o3"]))
    return Case(model, rows, {"offset": ["o1", "o2", "o3"]})


@case
def many_ordered_classes():
    X, y = numbers(0)
    grades = pd.qcut(y, 21, labels=False)
    return Case(MARSClassifier(max_terms=7, ordinal=True).fit(X, grades), wider())


@case
def ordered_classes():
    X, y = numbers(0)
    grades = pd.Categorical.from_codes(
        np.digitize(y, [1, 2]), ["low", "fair", "high"], ordered=True
    )
    return Case(MARSClassifier(max_terms=7, ordinal=True).fit(X, grades), wider())


@case
def card():
    (X, y), plain = awkward_table(), awkward_columns()
    return replace(plain, model=plain.model.banded(X.drop(columns="code"), y))


@case
def hazards():
    X, y = numbers(0)
    lifetimes = pd.DataFrame({"time": np.random.default_rng(2).exponential(np.exp(-y)), "event": 1})
    return Case(MARS(max_terms=7, loss="cox").fit(X, lifetimes), wider())


@case
def powers():
    X, y = numbers(0)
    X["b"] = X.b.mask(X.b > 4)
    terms = ["((a - 0.5) / 3)^3", "((b + 1) / 5)^2 * ((a - 0.5) / 3)^12", "((b) / 5)^2 * a"]
    model = MARS(4, 2, keep_terms=terms, extrapolation="auto").fit(X, y)
    return Case(model, wider().mask(np.eye(N_NEW, 2, dtype=bool)))


def cycles_case(zone):
    model = MARS(16, 2, periodic_features=PERIODS).fit(*cyclic_table(N_TRAIN, zone))
    rows = cyclic_table(N_NEW, zone, seed=1)[0]
    # Midnight before a Saturday and a Monday, the hours when Paris changes its clocks, and 1969.
    edges = ["2024-03-30", "2024-04-01", "2024-03-31 01:59", "2024-03-31 03:00", "1969-07-20 20:17"]
    rows.loc[:4, "time"] = pd.to_datetime(edges, format="ISO8601").tz_localize(zone)
    rows.loc[5:8, "angle"] = [-0.5, 360, 1085, np.nan]
    return Case(model, rows)


@case
def cycles():
    return cycles_case(None)


@case
def cycles_at_a_fixed_offset():
    return cycles_case(timezone(timedelta(hours=-3.5)))


@case
def steps_and_special_values():
    model = jumpy_model()
    return Case(model, rows_at_jumps(model))


@case
def clipped_steps_and_special_values():
    model = jumpy_model(extrapolation="clip", loss="gamma")
    return Case(model, rows_at_jumps(model))


@case
def tables_of_levels():
    rng = np.random.default_rng(0)
    days = pd.Timestamp("1969-12-25") + pd.to_timedelta(np.arange(20) * 25, unit="h")
    choices = {
        "text": [*AWKWARD, *"abcABCéÉ", "a ", None],
        "code": [*range(-10, 10), None],
        "dose": [0.1, 1 / 3, 2, None],
        "on": [True, False, None],
        "day": [*days, None],
        "only gaps": ["p", "q", None],
    }
    X = pd.DataFrame(
        {name: rng.permutation((values * 60)[:120]) for name, values in choices.items()}
    )
    X = X.astype({"code": "Int64", "dose": float, "on": "boolean", "day": "datetime64[ns]"})
    model = MARS(1, categorical_features=list(X)).fit(X, rng.normal(size=len(X)))
    model._adopt(model._model.with_merged({"text": {"B ": "b"}}))
    for name in choices:
        model = with_table(model, X, name, values=[0.0, 0.0, 0.7] if name == "only gaps" else None)
    X.loc[117:, "text"] = ["B ", "wildcat", " before all"]
    X.loc[118:, ["code", "dose"]] = [[-99, 0.3], [99, 7.0]]
    X.loc[119, "day"] = pd.Timestamp("2001-02-03")
    return Case(model, X)


@case
def quantiles_that_would_cross():
    X, y = numbers(0)
    noisy = y + np.random.default_rng(2).normal(size=N_TRAIN) * (X.b + 5) / 5
    return Case(MARS(loss="quantile", quantile=[0.1, 0.4, 0.5, 0.9]).fit(X, noisy), wider() * 3)


@case
def boosted():
    return Case(BoostedMARS(n_boosters=5).fit(*numbers(0)), wider())


@case
def more_terms_than_a_parser_nests():
    rng = np.random.default_rng(0)
    terms = [BasisFunction([HingeFunction(0, knot, 1)]) for knot in rng.normal(size=1100)]
    return Case(with_terms(MARS().fit(*numbers(0)), terms, rng.normal(size=1101)), wider()[:5])


@case
def nearly_one_and_nearly_zero():
    """Numbers that single precision would take for 1 and 0, so that an optimiser drops them."""
    X, y = numbers(0)
    terms = [BasisFunction([HingeFunction(j, 1e-50 * j, 1)]) for j in (0, 1)]
    model = with_terms(MARS().fit(X * [1, 1e-50], y), terms, [0, 1 + 1e-8, 1e50])
    return Case(model, wider() * [1, 1e-50])


@case
def constant():
    return Case(MARS().fit(numbers(0)[0], np.full(N_TRAIN, -1 / 3)), wider())


@case
def constant_tie():
    return Case(
        with_terms(MARSClassifier().fit(wider(), np.arange(N_NEW) % 2.0), [], [0.0]), wider()
    )
