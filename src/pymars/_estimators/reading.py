"""The methods that explain a fitted model."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from pymars._data.references import position_of
from pymars._estimators.fitted import FittedModel
from pymars._inspection import curves, parts, tables
from pymars._inspection.derivatives import slopes_of
from pymars._inspection.layout import Summary
from pymars._inspection.segments import segments
from pymars._inspection.sobol import sobol
from pymars._inspection.summary import summarise
from pymars._inspection.views import view_of
from pymars._model.model import Model
from pymars._numeric.arrays import Floats


class Readable(FittedModel):
    """Gives the model's equation, its parts, and their sizes and slopes."""

    def summary(self) -> Summary:
        """The equation, how it was fitted and how well, the importances and the ANOVA table.

        The result prints as text and shows as HTML in a notebook. It has no p-values, because the
        usual ones are wrong after a search for knots. As a mapping it has `n_basis`, `gcv_score`,
        `basis_functions`, `feature_importances`, and `train_mse` and `train_r2`, which under
        another loss are the mean deviance and the share of it explained.
        """
        return summarise(self._model, type(self).__name__)

    def terms(self) -> pd.DataFrame:
        """A row for each term, in the order of `coefficients_`.

        Returns
        -------
        DataFrame
            The columns are `term`, `coefficient`, `degree` and `inputs`. Several outputs have a
            column `coefficient[output]` each.
        """
        return tables.terms(self._model)

    def effect(self, column: str | int, values: Any = None, *, cycle: Any = None) -> pd.DataFrame:
        """One input's main effect on the link scale: all that it does on average, centred at 0.

        It is that input's column of `explain`, and does not depend on how the equation is written.

        Parameters
        ----------
        column : str or int
            The input's name or position.
        values : list, optional
            The default is every level, or a grid over the training range with the knots.
        cycle : optional
            One of the input's periods in `periodic_features`, or a date's "trend". The result is
            then that part alone, averaged over the others, and values are places in the cycle.

        Returns
        -------
        DataFrame
            The columns are `value` and `effect`. Several outputs add `output`, and a row each.
        """
        model = self._purified
        view = view_of(model, self._position(column, "column"), cycle)
        values, table = curves.read_along(model, view, values)
        viewed = view.of(parts.main_effect(model, view.variable))
        return curves.curve_frame(model, values, effect=viewed.linear(viewed.prepare(table)))

    def sobol(self, bounds: Mapping[Any, Any] | None = None) -> pd.DataFrame:
        """Exact Sobol indices on the link scale, for independent inputs.

        Parameters
        ----------
        bounds : dict, optional
            `{column: (low, high)}`, for inputs to be uniform. The rest follow the training rows.

        Returns
        -------
        DataFrame
            A row for every input. `first` is its share of the variance alone, and `total` with its
            interactions. Several outputs add a last level to the index.
        """
        if not isinstance(bounds, Mapping | None):
            raise ValueError(f"bounds must be a dict, {{column: (low, high)}}; got {bounds!r}.")
        model, encoded = self._model, {}
        for reference, pair in (bounds or {}).items():
            j = self._position(reference, "bounds")
            column = model.columns[j]
            if column.is_categorical or column.kind == "boolean":
                raise ValueError(
                    f"bounds apply to numbers and dates, and {column.name!r} is neither."
                )
            ends = curves.table_along(model, j, pd.Series(pair), warn=False)[:, j].tolist()
            if len(ends) != 2 or not ends[0] < ends[1]:
                raise ValueError(f"bounds for {column.name!r} must be (low, high); got {pair!r}.")
            encoded[j] = ends[0], ends[1]
        return sobol(model, encoded)

    def segments(self, column: str | int) -> pd.DataFrame:
        """One input's main effect, as straight pieces.

        On each piece, `intercept + slope * x` is that input's column of `explain`. A curved
        effect, from `smooth=True`, a cycle or a custom factor, has no such pieces and is refused.

        Parameters
        ----------
        column : str or int
            The input's name or position.

        Returns
        -------
        DataFrame
            A row for each interval, with `lower`, `upper`, `slope` and `intercept`, and one for
            gaps if training had any. A category has `level` in place of the bounds. If the input is
            in interactions, of which this is the average, `interacts_with` names its partners.
            Several outputs add a last level to the index.
        """
        return segments(self._purified, self._position(column, "column"))

    def anova(self) -> pd.DataFrame:
        """Friedman's table: a row for each main effect and interaction, the largest first.

        Returns
        -------
        DataFrame
            The columns are `degree`, `n_terms` (on just those inputs), `std` (over the training
            rows, on the link scale) and `gcv_without` (with those terms, or if there are none all
            that hold the inputs, dropped and the rest refitted; exact for plain least squares, and
            otherwise from the loss's quadratic expansion).
        """
        return tables.anova(self._purified)

    def importances(self) -> pd.DataFrame:
        """A row for each input, the most important first.

        Returns
        -------
        DataFrame
            `share` is `feature_importances_`: the input's share of the variance of the main
            effects and interactions, with each interaction split equally among its inputs. The
            rest come from dropping terms one at a time, and so depend on how the equation is
            written: `rss` and `gcv` are the input's shares of the rise in loss and in GCV, and
            `subsets` counts the shrinking models that use it.
        """
        return tables.importances(self._model)

    def interaction_strengths(self) -> pd.DataFrame:
        """A row for each pair of inputs that share a term, the strongest first.

        Returns
        -------
        DataFrame
            `first` and `second` name the pair. `std` is the root of the summed variances of the
            ANOVA functions that hold both, and `share` is that sum over the sum for all functions.
        """
        return tables.interaction_strengths(self._purified)

    def explain(self, X: Any, offset: Any = None, *, by: str = "effect") -> pd.DataFrame:
        """Each row's prediction on the link scale, split into parts that sum to it.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
        offset : array, optional
            Required if `fit` had one.
        by : {"effect", "input", "terms"}, default="effect"
            The parts are the main effects and interactions; or each input's exact Shapley value,
            against the training rows; or the centred sums of the terms that share their inputs.

        Returns
        -------
        DataFrame
            The columns are `baseline` (the training mean), each part, and `offset` if there is
            one. Several quantiles add `uncrossing`, which is 0 unless they would cross. A label
            that an input already has is put in brackets. Several outputs add a last level to the
            columns. A pandas index is kept. On a row that the model's bound holds, the parts inside
            it shrink in proportion.
        """
        if by != "terms":
            parts.warn_if_unpurified(self._model)

        def read(model: Model, table: Floats, shift: Floats | None) -> pd.DataFrame:
            return parts.explain(model, model.prepare(table), shift, by)

        frame = self._by_row(read, X, offset)
        return frame.set_axis(X.index) if isinstance(X, pd.DataFrame) else frame

    def predict_deriv(self, X: Any, offset: Any = None) -> Floats:
        """The slope of `predict`, or of a classifier's `decision_function`, along each input.

        At a knot it is the slope to the right. It is 0 for a category, a gap or a clipped value,
        and per day for a date. Custom factors are differentiated numerically.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
        offset : array, optional
            Required if `fit` had one.

        Returns
        -------
        array of shape (n_samples, n_features) or (n_samples, n_features, n_outputs)
        """
        return self._by_row(slopes_of, X, offset)

    @property
    def _purified(self) -> Model:
        parts.warn_if_unpurified(self._model)
        return self._model

    def _position(self, column: str | int, parameter: str) -> int:
        return position_of(column, [column.name for column in self._model.columns], parameter)
