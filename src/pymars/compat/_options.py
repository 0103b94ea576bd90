"""Translate py-earth's arguments into a `MARS`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pymars._data.parts import Given
from pymars._data.rows import load_rows
from pymars._estimators.editing import refit
from pymars._estimators.mars import MARS
from pymars._estimators.options import DEFAULT_POWER, DEFAULT_QUANTILE, check_options
from pymars._glm.losses.custom import CustomLoss
from pymars._inspection.layout import Summary
from pymars._inspection.summary import summarise
from pymars._mars.dataset import prepare
from pymars._mars.search.knots import Spans
from pymars._mars.settings import Settings
from pymars._model.encoding import Encoding
from pymars._model.factors import Factor, HingeFunction
from pymars._model.model import Model
from pymars._model.terms import BasisFunction
from pymars._numeric.arrays import Floats
from pymars._numeric.criterion import Penalty
from pymars._numeric.threads import Threads, single_threaded_blas, thread_count

_ALPHA, PENALTY, _THRESH, _ZERO_TOL = 0.05, 3.0, 0.001, 1e-12  # py-earth's defaults


class EarthMARS(MARS):
    """`MARS` with the two settings that only py-earth's interface offers."""

    def __init__(
        self,
        max_terms: int = 30,
        max_degree: int = 1,
        penalty: Penalty = 3.0,
        minspan: int | str = "auto",
        endspan: int | str = "auto",
        alpha: float = 0.05,
        standardize: bool = True,
        smooth: bool = False,
        verbose: bool | int = False,
        *,
        threshold: float = 1e-5,
        knots: Any = "auto",
        interaction_cst: Any = None,
        monotonic_cst: Any = None,
        linear_features: Any = None,
        hinge_types: Any = None,
        extrapolation: str = "linear",
        categorical_features: Any = None,
        weight_type: str = "auto",
        n_jobs: int | None = None,
        criterion: str = "auto",
        keep_terms: Any = None,
        periodic_features: Any = None,
        step_features: Any = "auto",
        special_values: Any = "auto",
        keep_features: Any = None,
        convex_cst: Any = None,
        loss: str | CustomLoss = "squared_error",
        quantile: Any = DEFAULT_QUANTILE,
        power: float = DEFAULT_POWER,
        pruning: str = "backward",
        refine: bool = False,
        shrinkage: bool | str = "auto",
        output_weights: Sequence[float] | None = None,
        bent_features: Mapping[int, float] | None = None,
    ) -> None:
        self.max_terms = max_terms
        self.max_degree = max_degree
        self.penalty = penalty
        self.minspan = minspan
        self.endspan = endspan
        self.alpha = alpha
        self.standardize = standardize
        self.smooth = smooth
        self.verbose = verbose
        self.threshold = threshold
        self.knots = knots
        self.interaction_cst = interaction_cst
        self.monotonic_cst = monotonic_cst
        self.linear_features = linear_features
        self.hinge_types = hinge_types
        self.extrapolation = extrapolation
        self.categorical_features = categorical_features
        self.weight_type = weight_type
        self.n_jobs = n_jobs
        self.criterion = criterion
        self.keep_terms = keep_terms
        self.periodic_features = periodic_features
        self.step_features = step_features
        self.special_values = special_values
        self.keep_features = keep_features
        self.convex_cst = convex_cst
        self.loss = loss
        self.quantile = quantile
        self.power = power
        self.pruning = pruning
        self.refine = refine
        self.shrinkage = shrinkage
        self.output_weights = output_weights
        self.bent_features = bent_features

    def summary(self) -> Summary:
        """As `MARS.summary`, and under that name, since this class is private."""
        return summarise(self._model, MARS.__name__)

    def refit_coefficients(self, model: Model, X: pd.DataFrame, y: Floats, weights: Any) -> None:
        """Take on a model's terms, with their least-squares coefficients on these rows."""
        job = self._job(Given(X, y, weights))
        sample = job.in_memory("Earth").sample
        with single_threaded_blas(), Threads(thread_count(self.n_jobs)) as threads:
            rows = load_rows(replace(sample, table=model.prepare(sample.table)), threads)
            self._adopt(refit(model, prepare(rows, job.encoding, job.settings), job.settings))

    def _settings(self, encoding: Encoding) -> Settings:
        settings = super()._settings(encoding)
        rules = replace(settings.rules, hook=self._bends if self.bent_features else None)
        return replace(settings, rules=rules, output_weights=self.output_weights)

    def _bends(self, parent: BasisFunction, factor: Factor) -> bool:
        # The search proposes a linear factor as the hinge at the input's minimum.
        minimum = (self.bent_features or {}).get(factor.variable)
        return not (isinstance(factor, HingeFunction) and factor.knot == minimum)


def translate(
    given: Mapping[str, Any], rows: Floats, linear: frozenset[int], output_weights: Floats
) -> MARS:
    """The unfitted estimator for py-earth's arguments, given the rows of X that have weight."""

    def option(theirs: str, ours: str, default: Any) -> Any:
        value = default if given[theirs] is None else given[theirs]
        if ours in ("minspan", "endspan") and value == -1:
            return "auto"
        value = 1 if ours == "minspan" and value == 0 else value
        try:
            check_options({ours: value})
        except ValueError as error:
            raise ValueError(str(error).replace(ours, theirs, 1)) from None
        return value

    if given["zero_tol"] is not None and not 0 <= given["zero_tol"] <= _ZERO_TOL:
        raise ValueError(
            f"zero_tol={given['zero_tol']!r} is not supported: PyMARS judges rounding error "
            "relative to the data's scale. Leave it out."
        )
    if callable(given["penalty"]):
        raise ValueError("penalty must be a number; for a function, use pymars.MARS.")
    n_rows, n_inputs = rows.shape
    alpha = option("minspan_alpha", "alpha", _ALPHA)
    endspan_alpha = option("endspan_alpha", "alpha", _ALPHA)
    endspan = option("endspan", "endspan", "auto")
    if endspan == "auto" and endspan_alpha != alpha:
        endspan = Spans(None, None, endspan_alpha, n_inputs).at_ends(interaction=False)
    options = {
        "max_terms": option("max_terms", "max_terms", min(2 * n_inputs + n_rows // 10, 400)),
        "max_degree": option("max_degree", "max_degree", 1),
        "penalty": option("penalty", "penalty", PENALTY) / 2,  # py-earth charges for a pair
        "minspan": option("minspan", "minspan", "auto"),
        "endspan": endspan,
        "alpha": alpha,
        "smooth": bool(given["smooth"]),
        "verbose": option("verbose", "verbose", 0),
        "threshold": option("thresh", "threshold", _THRESH),
        "extrapolation": "unbounded",
        "special_values": None,
        "shrinkage": False,
        "linear_features": sorted(linear) or None,
        "pruning": "backward" if given["enable_pruning"] else "none",
    }
    allow_linear = given["allow_linear"] is None or given["allow_linear"]
    if allow_linear and len(output_weights) == 1:
        return MARS(**options)
    bent = None if allow_linear else _bendable(rows, linear)
    return EarthMARS(**options, output_weights=output_weights.tolist(), bent_features=bent)


def _bendable(rows: Floats, linear: frozenset[int]) -> dict[int, float]:
    """The minimum of each input that can have a knot. The others can only enter linearly."""
    distinct = (np.unique(column[~np.isnan(column)]) for column in rows.T)
    return {j: float(v[0]) for j, v in enumerate(distinct) if len(v) > 2 and j not in linear}
