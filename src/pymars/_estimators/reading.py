"""The methods that explain a fitted model."""

from typing import Any

import pandas as pd

from pymars._core.arrays import Floats
from pymars._estimators.fitted import FittedModel
from pymars._reading import parts, tables
from pymars._reading.derivatives import gradient
from pymars._reading.layout import Summary
from pymars._reading.segments import segments
from pymars._reading.summary import summarise
from pymars._table.references import position_of


class Readable(FittedModel):
    """Gives the model's equation, its parts, and their sizes and slopes."""

    def summary(self) -> Summary:
        """The equation, how it was fitted and how well, the importances and the ANOVA table.

        The result prints as text and shows as HTML in a notebook. It has no p-values, because the
        usual ones are wrong after a search for knots. As a mapping it has `n_basis`, `gcv_score`,
        `basis_functions`, `feature_importances`, and `train_mse` and `train_r2`, which under
        another loss are its mean and the share of it explained.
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

    def segments(self, column: str | int) -> pd.DataFrame:
        """One input's main effect, as straight pieces.

        On each piece, `intercept + slope * x` is that input's column of `explain`. A curved
        effect, from `smooth=True` or a custom factor, has no such pieces and is refused.

        Parameters
        ----------
        column : str or int
            The input's name or position.

        Returns
        -------
        DataFrame
            A row for each interval, with `lower`, `upper`, `slope` and `intercept`, and one for
            gaps if training had any. A category has `level` in place of the bounds. If the input is
            in interactions, which are left out, `interacts_with` names its partners. Several
            outputs add a last level to the index.
        """
        return segments(self._model, self._position(column, "column"))

    def anova(self) -> pd.DataFrame:
        """Friedman's table: a row for each sum of terms that share their inputs, largest first.

        Returns
        -------
        DataFrame
            The columns are `degree`, `n_terms`, `std` (over the training rows, on the link scale)
            and `gcv_without` (with the function dropped and the rest refitted; exact for plain
            least squares, and otherwise from the loss's quadratic expansion).
        """
        return tables.anova(self._model)

    def importances(self) -> pd.DataFrame:
        """A row for each input, the most important first, from dropping terms one at a time.

        Returns
        -------
        DataFrame
            `rss` and `gcv` are the input's shares of the rise in loss and in GCV; `rss` is
            `feature_importances_`. `subsets` counts the shrinking models that use the input.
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
        return tables.interaction_strengths(self._model)

    def explain(self, X: Any, offset: Any = None) -> pd.DataFrame:
        """Each row's prediction on the link scale, split into parts that sum to it.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
        offset : array, optional
            Required if `fit` had one.

        Returns
        -------
        DataFrame
            The columns are `baseline` (the training mean), each ANOVA function less its training
            mean, and `offset` if there is one. A label that an input already has is put in
            brackets. Several outputs add a last level to the columns. A pandas index is kept.
        """
        prepared = self._prepare(X)
        frame = parts.explain(self._model, prepared, self._offset(offset, len(prepared)))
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
        model, table = self._model, self._encode(X)
        prepared, shift = model.prepare(table), self._offset(offset, len(table))
        slopes = gradient(model, prepared)
        slopes[table != prepared] = 0.0
        linear = model.linear(prepared) + (0.0 if shift is None else shift)
        return model.shaped(slopes * model.response.link.slope(linear)[:, None])

    def _position(self, column: str | int, parameter: str) -> int:
        return position_of(column, [own.name for own in self._model.columns], parameter)
