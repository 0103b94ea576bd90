"""The backward pass, against least squares on every subset that it claims to have beaten."""

import numpy as np
import pytest
from problems import friedman, hinge, knots_on

from pymars import MARS


def rss(design, y):
    return np.sum((y - design @ np.linalg.lstsq(design, y)[0]) ** 2)


@pytest.mark.parametrize("seed", range(4))
def test_no_size_loses_to_the_forward_pass_or_to_an_exchange(seed):
    X, y = friedman(150, seed=seed)
    full = MARS(14, 2, pruning="none").fit(X, y)
    pool, design = full.basis_functions_, full.transform(X)
    for size in range(2, len(pool)):
        kept = [pool.index(term) for term in full.prune(n_terms=size).basis_functions_]
        dropped = set(range(len(pool))) - set(kept)
        rivals = [[new if m == old else m for m in kept] for old in kept[1:] for new in dropped]
        least = min(rss(design[:, own], y) for own in [range(size), *rivals])
        assert rss(design[:, kept], y) <= least * (1 + 1e-8)


def test_one_bend_gets_one_knot():
    grid, counts, errors = np.linspace(0, 10, 201), [], []
    for rng in map(np.random.default_rng, range(100)):
        x = rng.uniform(0, 10, 150)
        model = MARS().fit(x[:, None], hinge(x - 4) + rng.normal(size=150))
        counts.append(len(knots_on(model, 0)))
        errors.append(np.mean((model.predict(grid[:, None]) - hinge(grid - 4)) ** 2))
    assert counts.count(1) >= 88
    assert np.mean(errors) < 0.035


def test_a_skewed_response_is_not_chased():
    for rng in map(np.random.default_rng, range(10)):
        X, y = rng.random((6000, 10)), rng.lognormal(0, 1.5, 6000)
        model = MARS(max_degree=2).fit(X[:1000], y[:1000])
        error, baseline = (
            np.mean((y[1000:] - p) ** 2) for p in (model.predict(X[1000:]), y[:1000].mean())
        )
        assert error < 1.5 * baseline
