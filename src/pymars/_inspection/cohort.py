"""Judge a survival model's risks on some rows."""

import math
from numbers import Real

import numpy as np
import pandas as pd

from pymars._data.distribution import Distribution
from pymars._data.rows import Rows, Sample, load_rows
from pymars._glm.baseline import derivatives_at
from pymars._glm.losses.cox import Cox
from pymars._inspection.scores import calibration_slope
from pymars._model.survival import cumulative_hazard, followed, kaplan_meier
from pymars._numeric.threads import Threads


class Cohort:
    """`rows` are as `Survival.for_judging` left them, and `baseline` is the model's shape."""

    def __init__(self, rows: Rows, baseline: tuple[float, ...], horizon: float | None) -> None:
        self._baseline, columns = baseline, followed(rows)
        self._y, self._linear, self._weights = columns[:3], columns[3], columns[4]
        self._horizon = Distribution.of(self._y[1], self._weights).median()
        self._horizon = self._checked(horizon)

    def metrics(self) -> dict[str, float]:
        """The loss is the partial deviance of these rows, with a baseline of their own."""
        linear, weights = self._linear[:, None], self._weights / self._weights.mean()
        sample = Sample(linear, self._y.T, weights, None, None)
        deviances = derivatives_at(sample, linear * [1, 0], Cox()).deviance
        loss, null = (deviances @ weights / len(weights)).tolist()
        found = {"loss": loss, "explained": 1 - loss / null if null > 0 else math.nan}
        if null > 0 and np.ptp(linear):
            found["calibration_slope"] = calibration_slope(load_rows(sample, Threads()), Cox())
        _, predicted, observed, _ = self.calibration(None, 1).iloc[0]
        return found | {
            "horizon": self._horizon,
            "predicted_risk": predicted,
            "observed_risk": observed,
        }

    def calibration(self, horizon: float | None, bins: int) -> pd.DataFrame:
        horizon, weights = self._checked(horizon), self._weights
        risks = -np.expm1(
            -np.exp(self._linear) * cumulative_hazard(self._baseline, np.array(horizon))
        )
        edges = Distribution.of(self._linear, weights).quantiles(np.arange(1, bins) / bins)
        groups, rows = edges.searchsorted(self._linear), {}
        for group in np.unique(groups).tolist():
            own = groups == group
            event, time, start = self._y[:, own]
            observed = kaplan_meier(event, time, start, weights[own], horizon)
            rows[group + 1] = (
                weights[own].sum(),
                np.average(risks[own], weights=weights[own]),
                *observed,
            )
        columns = ["weight", "predicted", "observed", "std_error"]
        return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("group")

    def _checked(self, horizon: float | None) -> float:
        if horizon is None:
            return float(self._horizon)
        longest = self._y[1].max()
        if not (isinstance(horizon, Real) and 0 <= float(horizon) <= longest):
            raise ValueError(
                f"horizon must be a number from 0 to the last time, {longest:g}; got {horizon!r}."
            )
        return float(horizon)
