"""Other MARS implementations behind one interface. Each adapter returns None if not installed."""

import functools
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import seconds

PENALTY = 6  # the peers' equivalent of PyMARS's default, 3


@dataclass(frozen=True)
class Run:
    fit_seconds: float
    predict_seconds: float
    n_terms: int
    predictions: np.ndarray


@functools.cache
def _has_r_earth():
    if shutil.which("Rscript") is None:
        return False
    return subprocess.run(["Rscript", "-e", "library(earth)"], capture_output=True).returncode == 0


def r_earth(x, y, x_new, terms, degree, family="none", keep="all"):
    """R earth, timed inside R. `family` names a GLM; `keep` forces the size of the model."""
    if not _has_r_earth():
        return None
    script = Path(__file__).with_name("earth.R")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, values in {"x": x, "y": y, "x_new": x_new}.items():
            np.asarray(values, dtype=float).tofile(folder / file)
        arguments = [script, folder, x.shape[1], terms, degree, PENALTY, family, keep]
        subprocess.run(["Rscript", *map(str, arguments)], check=True)
        result = np.fromfile(folder / "result")
    return Run(result[0], result[1], int(result[2]), result[3:])


def py_earth(x, y, x_new, terms, degree):
    """py-earth2, run once."""
    try:
        from pyearth import Earth
    except ImportError:
        return None
    model = Earth(max_terms=terms, max_degree=degree, penalty=PENALTY, thresh=0)
    fit_seconds = seconds(model.fit, x, y)
    return Run(fit_seconds, seconds(model.predict, x_new), model.coef_.size, model.predict(x_new))
