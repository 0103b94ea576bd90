"""Saving and loading."""

import dataclasses
import datetime
import gzip
import json
import math
import os
import pickle
import re
import stat
from collections import defaultdict
from functools import reduce
from operator import getitem

import numpy as np
import pandas as pd
import pytest
from fixtures.saved_models import (
    FOLDER,
    PROBE,
    fit_all,
    fit_with_code,
    readings,
    results,
    training_data,
)
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold, check_cv
from summaries import terms_not_in_summary

import pymars
from pymars import MARS, BoostedMARS, HingeFunction, MARSClassifier
from pymars._model.equation import Equation
from pymars._model.factors import KINDS, LevelSet
from pymars._model.intervals import Intervals
from pymars._model.records import Tuning
from pymars._storage import document, values, write_atomically
from pymars._storage.packing import pack
from pymars.losses import CustomLoss

FIXTURES = sorted([*FOLDER.glob("format_*/*.model.json"), *FOLDER.glob("format_*/*.pickle.gz")])
FORMATS = sorted(folder.name for folder in FOLDER.glob("format_*"))
TODAY = "today"  # in place of a format's folder: what this code saves now


def names_in(folder):
    pattern = f"{'format_*' if folder == TODAY else folder}/*.model.json"
    return sorted({path.name.removesuffix(".model.json") for path in FOLDER.glob(pattern)})


FILES = [(folder, name) for folder in (*FORMATS, TODAY) for name in names_in(folder)]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")

rng = np.random.default_rng(0)
X = rng.uniform(size=(80, 2))
y = np.abs(X[:, 0] - 0.5) + X[:, 1] + rng.normal(0, 0.01, 80)


class Wave(HingeFunction):
    def __call__(self, X):
        return np.sin(20 * self.direction * (X[:, self.variable] - self.knot))


@pytest.fixture(scope="module")
def fitted():
    return fit_all()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.fixture
def reload(path):
    def save_and_load(estimator, **options):
        estimator.save(path, **options)
        return pymars.load(path)

    return save_and_load


@pytest.fixture
def stored(request, path):
    """Gives the text of a saved model."""

    def read(folder, name):
        if folder != TODAY:
            return (FOLDER / folder / f"{name}.model.json").read_text()
        request.getfixturevalue("fitted")[name].save(path)
        return path.read_text()

    return read


def flattened(value):
    """Every field of a model, at any depth, in a form that `==` compares exactly."""
    if dataclasses.is_dataclass(value):
        return {f.name: flattened(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, pymars.BasisFunction):
        return flattened(value.hinges)
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return flattened(list(value.items()))
    if isinstance(value, list | tuple):
        return type(value), [*map(flattened, value)]
    return "nan" if value != value else value


@pytest.mark.parametrize("name", names_in(TODAY))
def test_a_loaded_estimator_is_the_saved_one(name, fitted, reload, path):
    original = fitted[name]
    assert flattened(reload(original, keep_unused=True)._model) == flattened(original._model)
    loaded = reload(original)
    assert type(loaded) is type(original)
    for table in (PROBE, training_data()[0]):
        assert results(loaded, table) == results(original, table)
    assert str(loaded.summary()) == str(original.summary())
    assert loaded.feature_names_in_.tolist() == list(PROBE)
    content = path.read_bytes()
    json.loads(content, parse_constant=pytest.fail)
    loaded.save(path)
    assert path.read_bytes() == content


def open_fixture(file):
    if file.suffix == ".json":
        return pymars.load(file)
    return pickle.loads(gzip.decompress(file.read_bytes()))


@pytest.mark.parametrize("file", FIXTURES, ids=lambda file: f"{file.parent.name}/{file.name}")
def test_files_from_earlier_releases_open(file):
    loaded, name = open_fixture(file), file.name.partition(".")[0]
    for kind, read, tolerance in (("results", results, 1e-12), ("readings", readings, 1e-8)):
        found = read(loaded)
        for key, listed in json.loads(file.with_name(f"{name}.{kind}.json").read_text()).items():
            if np.asarray(listed).dtype.kind == "f":  # processors differ in the last bits
                np.testing.assert_allclose(found[key], listed, rtol=tolerance, err_msg=key)
            else:
                assert found[key] == listed
    assert terms_not_in_summary(getattr(loaded, "mars_", loaded)) == []
    assert results(pickle.loads(pickle.dumps(loaded))) == results(loaded)


@pytest.mark.parametrize("suffix", ["model.json", "pickle.gz"])
def test_whole_weights_stay_counts_in_a_model_that_read_them_so(suffix):
    loaded, (table, cost) = (
        open_fixture(FOLDER / "format_2" / f"whole_weights.{suffix}"),
        training_data(),
    )
    refitted = loaded.refit(table, cost, sample_weight=1 + 2 * table.member)
    assert loaded.weight_type == "frequency"
    assert refitted.gcv_score_ == pytest.approx(loaded.gcv_score_)


def test_no_regularization_in_an_old_file_means_auto(path):
    data = json.loads((FOLDER / "format_2" / "sparse.model.json").read_text())
    data["options"]["regularization"] = None
    path.write_text(json.dumps(data))
    assert pymars.load(path).regularization == "auto"


def test_a_tuned_model_of_format_1_says_why_it_has_one_size():
    loaded = open_fixture(FOLDER / "format_1" / "tuned.model.json")
    assert not hasattr(loaded, "frontier_")
    with pytest.raises(ValueError, match="kept only one size"):
        loaded.prune(n_terms=2)
    assert pymars.plots.selection(loaded, ax=Figure().add_subplot()).lines


def test_every_model_has_a_fixture(fitted):
    assert names_in(TODAY) == sorted(fitted), "Run `python -m fixtures.saved_models` in `tests`."


@pytest.mark.parametrize("folders", [FORMATS, [TODAY]], ids=["frozen", TODAY])
def test_the_fixtures_cover_every_factor_and_record(folders, stored):
    models = [json.loads(stored(*file))["model"] for file in FILES if file[0] in folders]
    pools = [model["path"]["pool"] if model["path"] else model["terms"] for model in models]
    kinds = {factor["kind"] for pool in pools for term in pool for factor in term}
    only_frozen = {"present"} if folders == [TODAY] else set()  # no fit makes one since format 1
    assert kinds == KINDS.keys() - only_frozen
    for record in ("path", "stages", "tuning", "intervals"):
        assert any(model[record] for model in models), record


def test_intervals_and_tuning_tables_survive(fitted, path):
    model = fitted["additive"]._model
    columns = (*model.columns, model.columns[0].renamed(model.columns[1].name))
    spread = Equation(columns, model.terms[:2], np.array([[0.1], [0.2]]))
    model = dataclasses.replace(
        model,
        path=None,
        tuning=Tuning({"degree": 2, "penalty": 2.0}, {"loss": [1.0, math.inf]}, {"of": ["a * b"]}),
        intervals=Intervals((spread,), np.array([[-1.0], [2.0]]), 240.0, None),
    )
    folds = [(np.arange(3), np.arange(3, 5))]
    document.write(path, document.Saved("MARSCV", {"cv": folds}, {}, model))
    saved = document.read(path)
    assert flattened([saved.model, saved.options]) == flattened([model, {"cv": folds}])

    narrow = dataclasses.replace(spread, columns=model.columns)
    model = dataclasses.replace(model, intervals=Intervals((narrow,), np.ones((1, 1)), 1.0, 0.0))
    with pytest.raises(ValueError, match="a spread should read"):
        document.write(path, saved._replace(model=model))


def test_a_splitter_saved_by_name_refuses_to_split():
    with pytest.raises(ValueError, match="only the name of KFold"):
        check_cv(values.Unsaved.of(KFold())).split(X)


def test_pruning_after_loading(fitted, reload):
    original = fitted["additive"]
    pruned = reload(reload(original).prune(penalty=25))
    assert len(pruned.coefficients_) < len(original.coefficients_)
    assert results(pruned) == results(original.prune(penalty=25))
    assert pruned.gcv_score_ == original.prune(penalty=25).gcv_score_


@pytest.mark.parametrize(
    "options",
    [
        {"knots": {0: np.array([0.5], dtype=np.float32), 1: (0.2, 0.4)}},
        {"monotonic_cst": {1: 1}, "linear_features": np.array([False, True])},
        {"interaction_cst": [{0}, range(1, 2)], "hinge_types": [HingeFunction]},
        {"max_terms": np.int64(5), "penalty": np.float64(2.5), "smooth": np.True_},
        {"loss": "quantile", "quantile": 0.8, "n_jobs": 1},
    ],
    ids=lambda options: "+".join(options),
)
def test_options_survive_and_refit_alike(options, reload):
    original = MARS(**{"max_terms": 6, **options}).fit(X, y)
    loaded = reload(original)
    assert flattened(loaded.get_params()) == flattened(original.get_params())
    assert not hasattr(loaded, "feature_names_in_")
    np.testing.assert_array_equal(clone(loaded).fit(X, y).predict(X), original.predict(X))


@pytest.mark.parametrize(
    "value",
    [
        [-math.inf, "inf", -0.0, 5e-324, 10**30, True, None],
        {(1, 2): {"float": "inf"}, datetime.date(2024, 1, 2): datetime.datetime(2024, 1, 2, 3)},
        np.array(["2024-01-02", "NaT"], dtype="M8[D]"),
        np.array([[1.5, np.nan]]),
    ],
)
def test_values_that_json_lacks(value):
    text = json.dumps(values.encode(value), allow_nan=False)
    assert repr(values.decode(json.loads(text))) == repr(value)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([3, 7], dtype=np.int8),
        np.array([2**63, 2**64 - 1], dtype=np.uint64),
        np.array([0, 1], dtype=np.float32),
        np.array([False, True]),
        np.array(["1", "né"]),
        np.array(["no", "yes"], dtype=object),
        np.array(["2024-01-01", "2025-01-01"], dtype="M8[D]"),
    ],
    ids=lambda labels: labels.dtype.str,
)
def test_labels_keep_their_type(labels, reload):
    original = MARSClassifier(3).fit(X, labels[(y > 0.7).astype(int)])
    np.testing.assert_array_equal(reload(original).predict(X), original.predict(X), strict=True)


def test_levels_keep_their_type(reload):
    codes = np.resize([1, 2.5, math.inf, 1e30], len(X))
    table = pd.DataFrame({"code": codes, "text": codes.astype(str), "flag": codes > 2})
    original = MARS(categorical_features=table.columns).fit(table, y + 5 * np.isinf(codes))
    loaded = reload(original, keep_unused=True)
    assert repr(loaded._model.columns) == repr(original._model.columns)
    assert loaded.categorical_features.tolist() == list(table)
    np.testing.assert_array_equal(loaded.predict(table), original.predict(table))


@pytest.mark.parametrize("n_rows", [1, 12])
def test_infinite_gcv(n_rows, reload):
    original = MARS(penalty=20, endspan=1, pruning="none").fit(X[:n_rows], y[:n_rows])
    assert reload(original).gcv_score_ == math.inf


def test_a_constant_model(reload):
    assert reload(MARS().fit(X, np.full(len(X), 2.0))).predict(X[:1]) == pytest.approx(2)


def test_an_unfitted_estimator_is_refused(path):
    with pytest.raises(NotFittedError):
        MARS().save(path)


def test_custom_code_is_refused_and_nothing_is_written(path):
    waves = MARS(3, hinge_types=[Wave]).fit(X[:30], y[:30])
    loss = CustomLoss(lambda y, p: (p - y) ** 2, lambda y, p: 2 * (p - y))
    for estimator, cause in [
        (waves, "custom factor Wave"),
        (waves.prune(n_terms=1), "pruned term"),
        (MARS(3, loss=loss).fit(X, y), "CustomLoss"),
    ]:
        with pytest.raises(ValueError, match=cause):
            estimator.save(path, keep_unused=True)
    assert not list(path.parent.iterdir())


def steep(n_terms, n_interactions):
    return 5.0


@pytest.mark.parametrize(
    ("estimator", "option", "name"),
    [
        (MARS(6, penalty=steep), "penalty", "steep"),
        (MARS(6, knots=np.unique), "knots", "unique"),
        (MARS(1, hinge_types=[HingeFunction, Wave]), "hinge_types", "Wave"),
        (
            BoostedMARS(2, early_stopping=True, random_state=np.random.RandomState(0)),
            "random_state",
            "RandomState",
        ),
    ],
)
def test_what_only_fitting_used_is_saved_by_name(estimator, option, name, reload):
    loaded = pickle.loads(pickle.dumps(reload(reload(estimator.fit(X, y)))))
    for copy in (loaded, clone(loaded)):
        with pytest.raises(ValueError, match=f"name of {name}|{name}, saved by name only"):
            copy.fit(X, y)
    np.testing.assert_array_equal(loaded.predict(X), estimator.predict(X))
    if isinstance(loaded, MARS):
        assert loaded.prune().gcv_score_ == estimator.gcv_score_
    loaded.set_params(**{option: getattr(estimator, option)}).fit(X, y)


def test_a_very_long_option_is_saved_by_name(reload, monkeypatch):
    monkeypatch.setattr(document, "MAX_OPTION_BYTES", 100)
    assert "a long dict" in repr(reload(MARS(3, knots={0: X[:, 0]}).fit(X, y)).knots)


def test_a_subclass_loads_as_its_base(reload):
    class Small(MARS):
        def __init__(self, size=4):
            super().__init__(max_terms=size)
            self.size = size

    loaded = reload(Small().fit(X, y))
    assert type(loaded) is MARS
    assert len(loaded.fit(X, y).coefficients_) == 4


def test_a_subclass_with_hooks_cannot_be_refitted(reload):
    class FirstOnly(MARS):
        def _is_valid_interaction(self, basis, new_hinge):
            return new_hinge.variable == 0

    loaded = reload(reload(FirstOnly(4).fit(X, y)))
    for copy in (loaded, clone(loaded), loaded.prune(n_terms=2)):
        with pytest.raises(ValueError, match=r"FirstOnly\._is_valid_interaction"):
            copy.fit(X, y)


@pytest.mark.parametrize(
    "content",
    [b"", b"[]", b"{}", b"\xff\xfe", b"a,b\n1,2\n", pickle.dumps(MARS()), b'{"a":' * 10**5],
    ids=lambda content: repr(content[:6]),
)
def test_other_files_are_refused(content, path):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"model\.json.*not a PyMARS model"):
        pymars.load(path)


@pytest.mark.parametrize("folder", [*FORMATS, TODAY])
def test_a_truncated_file_is_refused(folder, stored, path):
    content = stored(folder, "additive").encode()
    for length in range(1, len(content) - 1, 499):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="damaged"):
            pymars.load(path)


def test_a_newer_file_asks_for_an_upgrade(path):
    path.write_text('{"format": "pymars", "version": 99, "model": "anything"}')
    with pytest.raises(ValueError, match=r"version 99.*upgrade"):
        pymars.load(path)


def hinge(**fields):
    return pack(HingeFunction(0, 0.5, 1)) | fields


def levels(variable, *listed):
    return pack(LevelSet(variable, listed))


def changed(text, keys, value):
    data = json.loads(text)
    reduce(getitem, keys[:-1], data)[keys[-1]] = value
    return json.dumps(data)


def load_damaged(text, place, value, path):
    keys = [int(key) if key.isdigit() else key for key in place.split(".")]
    path.write_text(changed(text, keys, value))
    pymars.load(path)


@pytest.mark.parametrize("folder", [*FORMATS, TODAY])
@pytest.mark.parametrize(
    ("name", "place", "value", "cause"),
    [
        ("additive", "estimator", "os.system", "Invalid enum"),
        ("additive", "estimator", "BoostedMARS", "not that of a BoostedMARS"),
        ("additive", "estimator", "MARSClassifier", "not that of a MARSClassifier"),
        ("additive", "hooks.predict", "x", "Invalid enum"),
        ("additive", "options.colour", 1, "no option 'colour'"),
        ("additive", "options.n_jobs", "all", "n_jobs must be"),
        ("additive", "options.knots", {"class": "os.system"}, "not a known kind"),
        ("additive", "options.knots", {"array": [""], "dtype": "<U99999999"}, "not a known kind"),
        ("additive", "options.knots", {"array": [300], "dtype": "|i1"}, "not a valid value"),
        ("additive", "model.extra", 1, "unknown field"),
        ("additive", "model.coefficients.0.0", math.nan, "malformed"),
        ("additive", "model.coefficients.0.0", {"float": "inf"}, "Expected `float`"),
        ("additive", "model.coefficients.0", [1.0, 2.0], "coefficients should have shape"),
        ("additive", "model.terms.0", [hinge(knot=0.1)], "intercept first"),
        ("additive", "model.terms.1", [hinge(variable=6)], "column 6 of only 6"),
        ("additive", "model.terms.1", [hinge(variable=-1)], "column -1 of"),
        ("additive", "model.terms.1", [hinge(direction=0)], "direction 0"),
        ("additive", "model.terms.1", [hinge(variable=2)], "category column 'region'"),
        ("additive", "model.terms.1", [hinge(kind="cubic", lower=1, upper=0)], "side knots"),
        ("additive", "model.terms.1", [levels(0, "east")], "number column 'dose'"),
        ("additive", "model.terms.1", [levels(2, "up")], "levels do not match"),
        ("additive", "model.columns.0.name", "age", "same name"),
        ("additive", "model.columns.0.quantiles", [], "sorted quantiles"),
        ("additive", "model.columns.2.levels.0", "north", "distinct levels"),
        ("additive", "model.path.pool.1", [hinge(variable=9)], "column 9"),
        ("additive", "model.path.subsets.1.members.1", 99, "positions below"),
        ("additive", "model.path.moments.information", [[1.0]], "(of format 1|information should)"),
        ("additive", "model.response.link", "log", "does not go with"),
        ("boosted", "model.stages.1.members.1", 99, "positions below"),
        ("sparse", "model.tuning.results.gcv", [], "ragged"),
    ],
)
def test_damage_is_named(folder, name, place, value, cause, stored, path):
    with pytest.raises(ValueError, match=f"Cannot load.*damaged.*{cause}"):
        load_damaged(stored(folder, name), place, value, path)


@pytest.mark.parametrize("folder", [*FORMATS, TODAY])
def test_repeated_classes_are_refused(folder, stored, path):
    place = "model.response.classes.array" if folder == "format_1" else "model.response.classes"
    with pytest.raises(ValueError, match=r"damaged.*classes do not go with"):
        load_damaged(stored(folder, "binary"), place, [True, True], path)


@pytest.mark.parametrize("folder", [*FORMATS[1:], TODAY])
def test_a_tuned_model_with_a_path_needs_its_frontier(folder, stored, path):
    with pytest.raises(ValueError, match=r"damaged.*frontier is of other sizes"):
        load_damaged(stored(folder, "tuned"), "model.tuning.frontier", {}, path)


def places(data, keys=(), field=()):
    """The keys that lead to each part of a document, with the field that it is a value of.

    The items of a list are of one field, unless they are factors or columns of different kinds.
    """
    if isinstance(data, dict):
        for key, item in data.items():
            yield from places(item, (*keys, key), (*field, str(data.get("kind")), key))
    elif isinstance(data, list):
        for position, item in enumerate(data):
            yield from places(item, (*keys, position), (*field, "item"))
    if keys:
        yield field, keys


JUNK = [None, -1, 0, 7, 0.5, "x", True, [], [[]], {}]
# These give a sound model of other data, which rightly asks for other arguments or shapes.
NOT_DAMAGE = [("name", "x"), ("is_matrix", True), ("needs_offset", True)]
NOT_DAMAGE += [("n_errors", 7), ("n_errors", 0.5), ("n_fixed", 7)]


def random_damage(text, count, rng):
    """Keys and values. Each field is as likely as any other, however many values it has."""
    by_field = defaultdict(list)
    for field, keys in places(json.loads(text)):
        by_field[field].append(keys)
    groups = list(by_field.values())
    for group in rng.choice(len(groups), count, replace=False):
        keys, value = groups[group][rng.integers(len(groups[group]))], JUNK[rng.integers(len(JUNK))]
        if (keys[-1], value) not in NOT_DAMAGE:
            yield keys, value


@pytest.mark.filterwarnings("ignore:Missing values")
@pytest.mark.parametrize(("folder", "name"), FILES)
@pytest.mark.filterwarnings("ignore:The model is extrapolating")  # as a damaged range may say
def test_random_damage_is_refused_or_harmless(folder, name, stored, path):
    text, rng = stored(folder, name), np.random.default_rng(list(f"{folder}/{name}".encode()))
    path.write_text(text)
    shapes = {method: np.shape(found) for method, found in results(pymars.load(path)).items()}
    for keys, value in random_damage(text, 25, rng):
        path.write_text(changed(text, keys, value))
        try:
            loaded = pymars.load(path)
        except ValueError:
            continue
        found = {method: np.array(listed) for method, listed in results(loaded).items()}
        assert {method: array.shape for method, array in found.items()} == shapes, (keys, value)
        numbers = [array for array in found.values() if array.dtype.kind == "f"]
        assert all(np.isfinite(array).all() for array in numbers), (keys, value)


def test_an_oversized_file_is_refused_unread(path):
    with path.open("wb") as file:
        file.truncate(document.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="limit of 128 MiB"):
        pymars.load(path)


def test_save_does_not_write_what_load_would_refuse(path, monkeypatch):
    estimator = MARS(4).fit(X, y)
    with pytest.raises(ValueError, match="max_terms must be"):
        estimator.set_params(max_terms=0).save(path)
    monkeypatch.setattr(document, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match=r"Cannot save.*limit"):
        estimator.set_params(max_terms=4).save(path)
    assert not path.exists()


@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file(failure, path, monkeypatch):
    def fail(descriptor):
        raise failure

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        MARS(4).fit(X, y).save(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "old"


def test_an_error_names_the_path_that_was_given(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"model\.json"):
        write_atomically(tmp_path / "absent" / "model.json", [b""])


@posix_only
def test_permissions_and_links_behave_as_with_open(path):
    plain, link = path.with_name("plain"), path.with_name("link")
    plain.touch()
    write_atomically(path, [b"first"])
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    write_atomically(link, [b"second"])
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"second", 0o640)


@posix_only
def test_a_pipe_is_written_to_and_not_replaced(path):
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(path, [b"through"])
        assert reader.read() == b"through"


def test_a_pickle_names_no_private_class(fitted, reload):
    estimators = fitted | fit_with_code() | {"sparse": reload(fitted["sparse"])}
    for name, estimator in estimators.items():
        content = pickle.dumps(estimator)
        assert not re.search(rb"pymars[\w.]*\._", content), name
        assert results(pickle.loads(content)) == results(estimator)


def test_an_equation_need_not_lie_on_its_pruning_path(fitted, reload):
    estimator = reload(fitted["additive"])
    model = estimator._model
    moved = tuple(
        pymars.BasisFunction([HingeFunction(0, k / 20, 1)]) for k in range(1, len(model.terms))
    )
    estimator._adopt(dataclasses.replace(model, terms=(model.terms[0], *moved)))
    assert str(reload(estimator).summary()) == str(estimator.summary())
