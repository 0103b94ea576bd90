"""`MARSCV(smooth=True)` beside a Gaussian process, on smooth simulators with no noise.

The functions and their ranges are those of Surjanovic and Bingham's library. Each is fitted to 300
runs of a Latin hypercube. The error is the RMSE on new runs, as a share of the response's standard
deviation, and the median over three designs.
"""

import time
import warnings

import numpy as np
from common import chosen, print_header, print_row
from scipy.stats import qmc
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from pymars import MARSCV


def borehole(rw, r, tu, hu, tl, hl, length, kw):
    logs = np.log(r / rw)
    return (
        2 * np.pi * tu * (hu - hl) / (logs * (1 + 2 * length * tu / (logs * rw**2 * kw) + tu / tl))
    )


def piston(m, s, v0, k, p0, ta, t0):
    a = p0 * s + 19.62 * m - k * v0 / s
    v = s / (2 * k) * (np.sqrt(a**2 + 4 * k * p0 * v0 * ta / t0) - a)
    return 2 * np.pi * np.sqrt(m / (k + s**2 * p0 * v0 * ta / (t0 * v**2)))


def circuit(rb1, rb2, rf, rc1, rc2, beta):
    base, gain = 12 * rb2 / (rb1 + rb2), beta * (rc2 + 9)
    return ((base + 0.74) * gain + 11.35 * rf + 0.74 * rf * gain / rc1) / (gain + rf)


def wing(sw, wfw, a, sweep, q, taper, tc, nz, wdg, wp):
    cosine = np.cos(np.radians(sweep))
    shape = (a / cosine**2) ** 0.6 * taper**0.04 * (100 * tc / cosine) ** -0.3
    return 0.036 * sw**0.758 * wfw**0.0035 * q**0.006 * shape * (nz * wdg) ** 0.49 + sw * wp


def ishigami(a, b, c):
    return np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2


RANGES = {
    borehole: (
        [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855],
        [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045],
    ),
    piston: ([30, 0.005, 0.002, 1000, 9e4, 290, 340], [60, 0.02, 0.01, 5000, 11e4, 296, 360]),
    circuit: ([50, 25, 0.5, 1.2, 0.25, 50], [150, 70, 3, 2.5, 1.2, 300]),
    wing: (
        [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025],
        [200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08],
    ),
    ishigami: ([-np.pi] * 3, [np.pi] * 3),
}


def errors(function, seed):
    low, high = RANGES[function]
    design = qmc.LatinHypercube(len(low), rng=seed).random(300)
    new = np.random.default_rng(seed).random((5000, len(low)))
    x, x_new = (qmc.scale(own, low, high) for own in (design, new))
    y, truth = function(*x.T), function(*x_new.T)
    start = time.perf_counter()
    model = MARSCV(smooth=True).fit(x, y)
    seconds = time.perf_counter() - start
    kernel = kernels.ConstantKernel() * kernels.RBF(np.full(len(low), 0.3), (0.05, 1e5))
    with warnings.catch_warnings(action="ignore"):  # of length scales at their bounds
        process = GaussianProcessRegressor(kernel, alpha=1e-8, normalize_y=True).fit(design, y)
    predictions = model.predict(x_new), process.predict(new)
    shares = [np.sqrt(np.mean((own - truth) ** 2)) / truth.std() for own in predictions]
    return *shares, len(model.coefficients_), seconds


def main():
    functions = {function.__name__: function for function in RANGES}
    names = chosen(functions, __doc__)
    print_header("function", "error", "the Gaussian process's", "terms", "seconds")
    for name in names:
        ours, theirs, terms, seconds = np.median([errors(functions[name], k) for k in range(3)], 0)
        print_row(
            name, f"{100 * ours:.2g}%", f"{100 * theirs:.2g}%", f"{terms:g}", f"{seconds:.0f}"
        )


if __name__ == "__main__":
    main()
