"""Numeric inputs of the kinds that have broken other MARS implementations."""

import numpy as np
import pytest
from problems import friedman, hinge, knots_on, term_ids, used_inputs

from pymars import MARS, MARSClassifier


def wavy(n_rows=1000):
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, 4))
    return X, np.sin(25 * X).sum(axis=1) + 0.05 * rng.normal(size=n_rows)


def has_full_rank(model, X):
    design = model.transform(X)
    return np.linalg.matrix_rank(design / np.linalg.norm(design, axis=0)) == design.shape[1]


def shapes(model):
    return [[(type(f), f.variable) for f in term.hinges] for term in model.basis_functions_]


def test_many_knots_on_each_input_stay_well_posed():
    X, y = wavy()
    model = MARS(100, threshold=0, pruning="none").fit(X, y)
    assert len(model.coefficients_) >= 99
    assert has_full_rank(model, X)
    assert np.abs(model.coefficients_).max() < 1e3
    rss = np.sum((y - model.predict(X)) ** 2)
    assert model.forward_history_["rss"].iloc[-1] == pytest.approx(rss, rel=1e-9)
    assert model.pruning_history_["rss"].iloc[0] == pytest.approx(rss, rel=1e-9)


@pytest.mark.parametrize(("n_rows", "options"), [(1000, (100, 1)), (9000, (30, 2))])
def test_row_order_layout_and_threads_change_nothing(n_rows, options):
    X, y = wavy(n_rows)
    order = np.random.default_rng(1).permutation(n_rows)
    reference = MARS(*options, n_jobs=1).fit(X, y)
    for other in (
        MARS(*options, n_jobs=2).fit(X[order], y[order]),
        MARS(*options, n_jobs=3, standardize=False).fit(np.asfortranarray(X), y),
    ):
        assert term_ids(other) == term_ids(reference)
        np.testing.assert_allclose(other.predict(X), reference.predict(X), atol=1e-8)


def test_redundant_and_constant_columns():
    rng = np.random.default_rng(0)
    a, b = rng.random((2, 300))
    lone = np.where(rng.random(300) < 0.5, 2.0, np.nan)
    X = np.column_stack([np.full(300, 7.0), lone, a, b, a, a + b])
    y = hinge(a - 0.5) + 2 * b + 0.05 * rng.normal(size=300)
    model = MARS(max_degree=2).fit(X, y)
    assert used_inputs(model) <= {2, 3, 4, 5}
    assert model.score(X, y) > 0.99
    assert has_full_rank(MARS(max_degree=2, pruning="none").fit(X, y), X)


@pytest.mark.parametrize(
    ("shift", "x_scale", "y_scale"),
    [(1e9, 1, 1), (0, 1e-12, 1), (0, 1e12, 1), (0, 1, 1e-12), (0, 1, 1e12)],
)
def test_units_change_nothing(shift, x_scale, y_scale):
    X, y = friedman()
    X = (X + 1e9) - 1e9  # so that the shift itself rounds nothing
    moved = X.copy()
    moved[:, [0, 3]] = X[:, [0, 3]] * x_scale + shift
    reference, model = MARS(max_degree=2).fit(X, y), MARS(max_degree=2).fit(moved, y * y_scale)
    assert shapes(model) == shapes(reference)
    np.testing.assert_allclose(model.predict(moved) / y_scale, reference.predict(X), atol=1e-7)
    np.testing.assert_allclose(
        model.feature_importances_, reference.feature_importances_, atol=1e-7
    )


def test_a_response_far_from_zero():
    X, y = friedman()
    assert term_ids(MARS().fit(X, y + 1e9)) == term_ids(MARS().fit(X, y))


def test_one_wild_input_value_does_not_hide_the_bend():
    rng = np.random.default_rng(0)
    X = rng.random((500, 1))
    X[0] = 1e9
    y = hinge(0.5 - X[:, 0]) + 0.01 * rng.normal(size=500)
    assert MARS().fit(X, y).score(X, y) > 0.99


@pytest.mark.parametrize("n_rows", [50, 20_000])
def test_noise_free_data_gets_the_smallest_exact_model(n_rows):
    X = np.random.default_rng(0).random((n_rows, 3))
    corner = np.sort(X[:, 1])[n_rows // 3]
    for y, n_terms in (
        (3 * X[:, 1] - 2, 2),
        (np.abs(X[:, 1] - corner), 3),
        (hinge(X[:, 1] - corner), 2),
    ):
        model = MARS(minspan=1, max_degree=2).fit(X, y)
        assert (len(model.coefficients_), model.gcv_score_) == (n_terms, 0.0)
        assert model.stop_reason_.startswith("perfect fit")
        np.testing.assert_allclose(model.predict(X), y, atol=1e-10)


@pytest.mark.parametrize("shape", [(1, 2), (2, 2), (3, 2), (12, 1), (8, 40)])
@pytest.mark.parametrize("threshold", [0, 1e-4])
def test_tiny_tables_give_a_valid_model(shape, threshold):
    rng = np.random.default_rng(0)
    X, y = rng.random(shape), rng.random(shape[0])
    model = MARS(max_degree=2, threshold=threshold).fit(X, y)
    assert model.predict(X).mean() == pytest.approx(y.mean())
    assert 4 * len(model.coefficients_) - 3 <= shape[0]


def test_no_rows_is_an_error():
    with pytest.raises(ValueError, match="0 sample"):
        MARS().fit(np.empty((0, 2)), np.empty(0))


@pytest.mark.parametrize("value", [0.0, 0.1, 3e9])
def test_a_constant_response_gives_the_constant(value):
    X, _ = friedman()
    model = MARS().fit(X, np.full(len(X), value))
    assert model.coefficients_ == pytest.approx([value])
    assert model.gcv_score_ == 0
    assert not model.feature_importances_.any()


@pytest.mark.parametrize("kind", ["counts", "ratings", "zeros"])
def test_tied_values(kind):
    rng = np.random.default_rng(0)
    x, bend = {
        "counts": (rng.poisson(4, 2000), 5),
        "ratings": (rng.integers(1, 6, 2000), 3),
        "zeros": (rng.integers(1, 11, 2000) * (rng.random(2000) < 0.05), 4),
    }[kind]
    model = MARS().fit(x[:, None], hinge(x - bend) + 0.1 * rng.normal(size=2000))
    assert bend in knots_on(model, 0)
    assert set(knots_on(model, 0)) <= set(x)


def test_binary_and_linear_inputs_have_no_knot():
    found = []
    for rng in map(np.random.default_rng, range(100)):
        X = np.column_stack([rng.random(500) < 0.5, rng.integers(0, 100, 500)])
        model = MARS().fit(X, 2 * X[:, 0] + 0.1 * X[:, 1] + 0.1 * rng.normal(size=500))
        assert not knots_on(model, 0)
        found.append(sorted(model.get_feature_names_out()))
    assert found.count(["intercept", "x0", "x1"]) >= 90  # noise buys a knot about once in twenty


def test_a_triangle_wave_and_its_mirror_image_fit_alike():
    rng = np.random.default_rng(0)
    x = np.sort(rng.random(300))[:, None]
    y = np.abs((x[:, 0] * 4.3) % 1 - 0.5) + 0.01 * rng.normal(size=300)
    options = {"minspan": 1, "endspan": 1, "knots": "all", "pruning": "none", "threshold": 0}
    model, mirror = MARS(**options).fit(x, y), MARS(**options).fit(-x, y)
    assert model.score(x, y) == pytest.approx(mirror.score(-x, y), abs=1e-10)
    for bend in (0.5 / 4.3, 4 / 4.3):
        assert np.abs(np.array(knots_on(model, 0)) - bend).min() < 0.02


def test_two_outliers_in_a_corner_get_no_term_of_their_own():
    shares = []
    for seed in range(15):
        rng = np.random.default_rng(seed)
        X = rng.random((150, 2))
        X[:2] = [[0.97, 0.98], [0.99, 0.96]]
        y = X.sum(axis=1) + 0.2 * rng.normal(size=150)
        y[:2] += 5
        model = MARS(max_degree=2).fit(X, y)
        products = [term.degree == 2 for term in model.basis_functions_]
        assert ((model.transform(X)[:, products] != 0).sum(axis=0) >= 24).all()
        shares.append((model.predict(X[:2]).max() - 1.95) / 5)
    assert np.median(shares) < 0.6  # a spike would absorb all of the outliers' excess


def test_endspan_decides_whether_an_early_bend_is_found():
    x = np.arange(100.0)[:, None]
    y = hinge(4 - x[:, 0])
    assert knots_on(MARS(minspan=1, endspan=1).fit(x, y), 0) == [4]
    guarded = knots_on(MARS(minspan=1, endspan=20, pruning="none").fit(x, y), 0)
    assert 20 <= min(guarded) <= max(guarded) <= 79


@pytest.mark.parametrize("estimator", [MARS, MARSClassifier])
def test_the_stop_reason_names_the_setting_to_change(estimator):
    rng = np.random.default_rng(0)
    X = rng.random((5000, 3))
    y = (rng.random(5000) < 0.003 + 0.004 * X[:, 0]).astype(int)
    assert "lower threshold" in estimator(threshold=0.05).fit(X, y).stop_reason_
    assert "max_terms=5" in estimator(5, threshold=0).fit(X, y).stop_reason_


class TestWeights:
    X, y = friedman(300)
    rng = np.random.default_rng(0)

    def assert_same(self, model, reference):
        assert term_ids(model) == term_ids(reference)
        np.testing.assert_allclose(model.coefficients_, reference.coefficients_, rtol=1e-7)
        assert model.gcv_score_ == pytest.approx(reference.gcv_score_)

    def fit(self, X, y, weights=None, **options):
        return MARS(max_degree=2, **options).fit(X, y, weights)

    def test_ones_are_no_weights(self):
        self.assert_same(self.fit(self.X, self.y, np.ones(300)), self.fit(self.X, self.y))

    def test_zero_drops_the_row(self):
        X, y = np.vstack([self.X, -1e6 * self.X]), np.append(self.y, np.full(300, np.inf))
        self.assert_same(self.fit(X, y, np.arange(600) < 300), self.fit(self.X, self.y))

    @pytest.mark.parametrize("knots", ["auto", "all", 7])
    def test_frequencies_repeat_rows(self, knots):
        counts = np.random.default_rng(0).integers(0, 40, 300)
        repeated = self.fit(self.X.repeat(counts, axis=0), self.y.repeat(counts), knots=knots)
        counted = self.fit(self.X, self.y, counts, knots=knots, weight_type="frequency")
        self.assert_same(counted, repeated)

    def test_only_the_ratios_of_fractions_matter(self):
        weights = np.random.default_rng(0).random(300)
        self.assert_same(
            self.fit(self.X, self.y, weights * 1000.5), self.fit(self.X, self.y, weights)
        )

    @pytest.mark.parametrize("unit", [1 / 12, 1000, 1 + 1e-9])
    def test_the_unit_of_whole_numbers_changes_nothing(self, unit):
        months = np.random.default_rng(0).integers(1, 13, 300)
        self.assert_same(self.fit(self.X, self.y, months), self.fit(self.X, self.y, unit * months))

    @pytest.mark.parametrize(("weight", "n_samples"), [(5, 1500), (5.5, 300), (1 / 300, 300)])
    def test_binomial_trials_are_counts(self, weight, n_samples):
        model = MARS(3, loss="binomial").fit(self.X, self.X[:, 0], np.full(300, weight))
        assert model._model.training.n_samples == pytest.approx(n_samples)


def test_read_only_memory_maps(tmp_path):
    X, y = friedman()
    arrays = {"X": X, "y": y, "weights": np.linspace(0, 1, len(y))}
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    mapped = [np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in arrays]
    model = MARS(extrapolation="clip").fit(*mapped)
    expected = MARS(extrapolation="clip").fit(*arrays.values()).predict(X)
    np.testing.assert_array_equal(model.predict(mapped[0]), expected)
    np.testing.assert_array_equal(X, mapped[0])


def test_near_duplicates_raise_the_conditioning_warning():
    rng = np.random.default_rng(0)
    a, difference = rng.normal(size=(2, 400))
    X = np.column_stack([a, a + 2e-5 * difference])
    with pytest.warns(UserWarning, match="ill-conditioned.*Remove"):
        model = MARS(linear_features=[0, 1]).fit(X, a + difference + 0.01 * rng.normal(size=400))
    design = model.transform(X)
    expected = np.linalg.cond(design / np.linalg.norm(design, axis=0)) ** 2
    assert model.condition_number_ == pytest.approx(expected, rel=1e-2)


def spoiled(array, value):
    array = array.copy()
    array.flat[1] = value
    return array


X, y = friedman(50)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, (spoiled(X, np.inf), y), "'x1' contains infinity; replace"),
        ({}, (X, spoiled(y, -np.inf)), "y contains infinity"),
        ({}, (X, spoiled(y, np.nan)), "y contains NaN"),
        ({}, (X, y[1:]), "y must have one entry for each of the 50 rows"),
        ({}, (X, ["a"] * 50), "use MARSClassifier"),
        ({}, (X, y, -y), "sample_weight has negative"),
        ({}, (X, y, 0 * y), "sample_weight is zero"),
        ({}, (X, y, None, spoiled(y, np.nan)), "offset contains NaN"),
        ({}, (X * 1e200, y), "'x0' spans"),
        ({"max_terms": 0}, (X, y), "max_terms must be a whole number of at least 1"),
        ({"knots": "al"}, (X, y), "knots must be 'auto' or 'all'"),
        ({"loss": "poison"}, (X, y), "loss must be .*'poisson'"),
        ({"penalty": lambda m, k: -1}, (X, y), "penalty must be, or return"),
        ({"quantile": 0.9}, (X, y), "applies only with loss='quantile'"),
        ({"linear_features": ["x9"]}, (X, y), "linear_features names 'x9'"),
        ({"monotonic_cst": [1]}, (X, y), "monotonic_cst must be a dict, or have 5"),
        ({"monotonic_cst": {0: 1}, "smooth": True}, (X, y), "cannot be combined"),
    ],
)
def test_errors_name_the_cause(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        MARS(**options).fit(*arguments)
