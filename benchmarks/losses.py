"""How the time grows with classes, with responses, under a constraint and under Cox's loss."""

import numpy as np
import pandas as pd
from common import best_seconds, friedman, peak_megabytes, print_header, print_row, uniform

from pymars import MARS, MARSClassifier


def classes(count):
    x, y = uniform(3000, 10)
    return (
        MARSClassifier(max_degree=2),
        x,
        np.digitize(y, np.quantile(y, np.arange(1, count) / count)),
    )


def responses(count):
    rng = np.random.default_rng(0)
    x = rng.random((3000, 10))
    y = rng.poisson(np.exp(np.outer(friedman(x) - 14, rng.uniform(0.05, 0.15, count))))
    return MARS(loss="poisson"), x, y


def monotone(rows, terms, loss, constrained):
    signs = {0: 1, 3: 1, 4: 1} if constrained else None
    return MARS(terms, 2, loss=loss, monotonic_cst=signs), *uniform(rows, 10)


def lifetimes(loss, **options):
    x = uniform(100_000, 20)[0]
    rng, rates = np.random.default_rng(0), np.exp((friedman(x) - 14) / 7)
    failure, censoring = rng.exponential(1 / rates), rng.exponential(1.5, len(x))
    y = pd.DataFrame({"time": np.minimum(failure, censoring), "event": failure < censoring})
    return MARS(loss=loss, **options), x, y if loss == "cox" else rng.poisson(rates)


def main():
    pairs = {
        "30 classes against 3": (classes(30), classes(3)),
        "50 Poisson responses against 5": (responses(50), responses(5)),
    }
    for rows, terms, loss in ((2000, 60, "squared_error"), (400, 30, "absolute_error")):
        name = f"monotone against free, {terms} terms, {loss}"
        pairs[name] = [monotone(rows, terms, loss, flag) for flag in (True, False)]
    for name, options in ("additive", {}), ("degree 2", {"max_terms": 51, "max_degree": 2}):
        pairs[f"Cox against Poisson, {name}"] = [
            lifetimes(own, **options) for own in ("cox", "poisson")
        ]
    print_header("workload", "seconds", "times as long", "peak MB")
    for name, ((hard, *data), (easy, *other)) in pairs.items():
        slow, fast = best_seconds(hard.fit, *data), best_seconds(easy.fit, *other)
        print_row(
            name, f"{slow:.2f}", f"{slow / fast:.1f}", f"{peak_megabytes(hard.fit, *data):.0f}"
        )


if __name__ == "__main__":
    main()
