"""A brute-force MARS that imports nothing from the package.

Every candidate is scored by a fresh least-squares fit. A term is a tuple of factors, and a factor
is (variable, knot, direction), with direction 0 for a linear factor and None for "is missing".
"""

import numpy as np


class Table(np.ndarray):
    """The inputs, with the medians that stand in for their gaps."""

    @classmethod
    def of(cls, X, counts):
        table = X.view(cls)
        repeated = X.repeat(counts.astype(int), axis=0)
        table.medians = np.nanquantile(repeated, 0.5, axis=0, method="inverted_cdf")
        return table


def column(X, term):
    values = np.ones(len(X))
    for variable, knot, direction in term:
        x = np.asarray(X[:, variable])
        if direction is None:
            values *= np.isnan(x)
        else:
            x = np.where(np.isnan(x), X.medians[variable], x)
            values *= np.maximum(0, direction * (x - knot)) if direction else x - knot
    return values


def fit(X, y, w, terms):
    """The weighted RSS and the rank."""
    design = np.column_stack([column(X, term) for term in terms]) * np.sqrt(w)[:, None]
    norms = np.linalg.norm(design, axis=0)
    design = design / np.where(norms > 0, norms, 1)
    target = y.reshape(len(y), -1) * np.sqrt(w)[:, None]
    coefficients, _, rank, _ = np.linalg.lstsq(design, target, rcond=1e-9)
    return float(np.sum((target - design @ coefficients) ** 2)), rank


def gcv(rss, n, n_terms, penalty):
    complexity = n_terms + penalty * (n_terms - 1)
    return rss / (n * (1 - complexity / n) ** 2) if complexity < n else np.inf


def knots(x, counts, minspan, endspan):
    allowed, previous = [], -np.inf
    for value in np.unique(x[~np.isnan(x)]):
        reached = counts[x <= value].sum()
        inside = min(counts[x < value].sum(), counts[x > value].sum()) >= endspan
        if inside and reached - previous >= minspan:
            allowed.append(value)
            previous = reached
    return allowed


def candidates(X, counts, terms, max_degree, minspan, endspan):
    """Each candidate as its forms, from the simplest to the full one, in the order of ties."""
    for parent in terms:
        rows = column(X, parent) != 0
        if len(parent) >= max_degree or (parent and counts[rows].sum() < endspan):
            continue
        for j in sorted(set(range(X.shape[1])) - {factor[0] for factor in parent}):
            low, high = np.nanmin(X[:, j]), np.nanmax(X[:, j])
            flag = [(*parent, (j, None, None))] if np.isnan(X[:, j]).any() else []
            line = [*flag, (*parent, (j, low, 0))]
            yield [flag]
            yield [flag, line]
            for knot in knots(X[rows, j], counts[rows], minspan, endspan):
                shorter = -1 if knot < (low + high) / 2 else 1
                pair = [(*parent, (j, knot, shorter)), (*parent, (j, knot, -shorter))]
                yield [flag, line, flag + pair]


def forward(X, y, w, counts, max_terms, max_degree, minspan, endspan):
    """The terms in the order they enter, and the RSS after each step."""
    terms = [()]
    history = [fit(X, y, w, terms)[0]]

    def independent(form):
        kept = []
        for term in form:
            if fit(X, y, w, [*terms, *kept, term])[1] > len(terms) + len(kept):
                kept.append(term)
        return kept

    while len(terms) + 3 <= max_terms:
        options = list(candidates(X, counts, terms, max_degree, minspan, endspan))
        gains = np.array([history[-1] - fit(X, y, w, terms + forms[-1])[0] for forms in options])
        if gains.max() < 1e-9 * history[0]:
            break
        winner = options[int(np.argmax(gains >= gains.max() * (1 - 1e-9)))]
        forms = [form for form in map(independent, winner) if form]
        terms += min(
            forms,
            key=lambda form: gcv(fit(X, y, w, terms + form)[0], counts.sum(), len(terms + form), 3),
        )
        history.append(fit(X, y, w, terms)[0])
    return terms, history


def backward(X, y, w, terms):
    """The RSS at each size, from the largest down."""
    terms, history = list(terms), [fit(X, y, w, terms)[0]]
    while len(terms) > 1:
        rss, loser = min(
            (fit(X, y, w, terms[:k] + terms[k + 1 :])[0], k) for k in range(1, len(terms))
        )
        del terms[loser]
        history.append(rss)
    return history


def best_exchange(X, y, w, kept, terms):
    """The least RSS from exchanging one kept term, not the intercept, for another of `terms`."""
    swapped = (
        [*kept[:k], new, *kept[k + 1 :]]
        for k in range(1, len(kept))
        for new in terms
        if new not in kept
    )
    return min((fit(X, y, w, own)[0] for own in swapped), default=np.inf)
