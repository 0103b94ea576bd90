"""The `Earth` estimator."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from pymars._addresses import public
from pymars._data import vectors
from pymars._data.cells import is_frame, kind_of, to_pandas
from pymars._data.columns import position_of, positions_of
from pymars._estimators.fitted import model_of
from pymars._estimators.mars import MARS
from pymars._numeric.arrays import Floats
from pymars.compat._basis import Basis, Record, gain, ruled_table
from pymars.compat._options import PENALTY, EarthMARS, translate

_IMPORTANCES = {"gcv": "gcv_importance", "rss": "rss_importance", "nb_subsets": "subset_counts"}


@public("pymars.compat")
class Earth(RegressorMixin, TransformerMixin, BaseEstimator):
    """py-earth's `Earth`, fitted by PyMARS. The knots are PyMARS's own, so they will differ.

    None stands for py-earth's default throughout.

    Parameters
    ----------
    max_terms : int, default=min(2 * n_features + n_samples // 10, 400)
        The most terms that the forward pass builds.
    max_degree : int, default=1
    allow_missing : bool, default=False
        Accept NaN in X, and `missing` masks.
    penalty : float, default=3.0
        GCV's charge for a pair of terms, so twice the `penalty` of `MARS`.
    endspan_alpha, minspan_alpha : float, default=0.05
        The levels of Friedman's formulas for the spans.
    endspan, minspan : int, default=-1
        The rows kept free of knots at each end, and between knots. -1 uses the formula.
    thresh : float, default=0.001
        Stop when a step would add less than this to R².
    zero_tol : float, default=1e-12
        Larger values are refused, since PyMARS has no absolute tolerance.
    min_search_points, check_every, use_fast, fast_K, fast_h
        These only tuned py-earth's speed, and have no effect.
    allow_linear : bool, default=True
        If False, only `linvars` and columns with two values enter without a knot.
    smooth : bool, default=False
        Round each hinge into a cubic.
    enable_pruning : bool, default=True
    feature_importance_type : {"gcv", "rss", "nb_subsets"} or a list of them, optional
    verbose : int, default=0

    Attributes
    ----------
    mars_ : MARS
        The fitted estimator, for saving, exporting and everything else that PyMARS offers.
    basis_ : list
        The forward pass's terms, each with `is_pruned()`. `basis_.piter()` yields the kept ones.
    coef_ : array of shape (n_responses, n_kept_terms)
    mse_, rsq_, gcv_, grsq_ : float
        Training mean squared error and GCV, and the share of each that the terms remove.
    feature_importances_ : array, dict of arrays or None
        For one `feature_importance_type`, several or none.
    xlabels_ : list of str
    """

    def __init__(
        self,
        max_terms: int | None = None,
        max_degree: int | None = None,
        allow_missing: bool = False,
        penalty: float | None = None,
        endspan_alpha: float | None = None,
        endspan: int | None = None,
        minspan_alpha: float | None = None,
        minspan: int | None = None,
        thresh: float | None = None,
        zero_tol: float | None = None,
        min_search_points: int | None = None,
        check_every: int | None = None,
        allow_linear: bool | None = None,
        use_fast: bool | None = None,
        fast_K: int | None = None,
        fast_h: int | None = None,
        smooth: bool | None = None,
        enable_pruning: bool = True,
        feature_importance_type: str | Sequence[str] | None = None,
        verbose: int = 0,
    ) -> None:
        self.max_terms = max_terms
        self.max_degree = max_degree
        self.allow_missing = allow_missing
        self.penalty = penalty
        self.endspan_alpha = endspan_alpha
        self.endspan = endspan
        self.minspan_alpha = minspan_alpha
        self.minspan = minspan
        self.thresh = thresh
        self.zero_tol = zero_tol
        self.min_search_points = min_search_points
        self.check_every = check_every
        self.allow_linear = allow_linear
        self.use_fast = use_fast
        self.fast_K = fast_K
        self.fast_h = fast_h
        self.smooth = smooth
        self.enable_pruning = enable_pruning
        self.feature_importance_type = feature_importance_type
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        output_weight: Any = None,
        missing: Any = None,
        xlabels: Sequence[str] | None = None,
        linvars: Sequence[str | int] | None = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
        y : array of shape (n_samples,) or (n_samples, n_responses)
        sample_weight : array of shape (n_samples,), optional
            Only the ratios matter.
        output_weight : array of shape (n_responses,), optional
            Multiplies each response's squared error, in the response's own units.
        missing : boolean array shaped as X, optional
            The cells to treat as missing, besides those that are NaN.
        xlabels : list of str, optional
            Names for the columns. The default is a data frame's own, or x0, x1, ...
        linvars : list of labels or positions, optional
            Columns that get no knots. A number is a label if there is one, and else a position.
        """
        criteria = self._criteria()
        matrix = self._matrix(X, missing, reset=True)
        given = list(X.columns) if xlabels is None and isinstance(X, pd.DataFrame) else xlabels
        labels = self._labels(given, matrix.shape[1])
        responses = _responses(y, len(matrix))
        weights = _row_weights(sample_weight, len(matrix))
        mars = translate(
            self.get_params(),
            matrix if weights is None else matrix[weights > 0],
            positions_of(_by_label(linvars, labels), labels, "linvars"),
            _output_weights(output_weight, responses.shape[1]),
        )
        mars.fit(pd.DataFrame(matrix, columns=labels), _squeezed(responses), weights)
        self._adopt(mars, criteria)
        return self

    def linear_fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        output_weight: Any = None,
        missing: Any = None,
    ) -> Self:
        """Keep the terms, and fit their coefficients to these rows by least squares."""
        frame = self._frame(X, missing)
        responses, weights = _responses(y, len(frame)), _row_weights(sample_weight, len(frame))
        scales = _output_weights(output_weight, responses.shape[1]).tolist()
        mars = EarthMARS(**self.mars_.get_params() | {"output_weights": scales})
        mars.refit_coefficients(model_of(self.mars_), frame, _squeezed(responses), weights)
        self._adopt(mars, list(self._importances))
        return self

    def predict(self, X: Any, missing: Any = None) -> Floats:
        """The predictions, (n_samples,) for one response and otherwise (n_samples, n_responses)."""
        frame = self._frame(X, missing)
        return self.mars_.predict(frame)

    def transform(self, X: Any, missing: Any = None) -> Floats:
        """The value of each kept term on each row, in the order of `coef_`."""
        frame = self._frame(X, missing)
        return self.mars_.transform(frame)

    def predict_deriv(self, X: Any, variables: Any = None, missing: Any = None) -> Floats:
        """The slopes, (n_samples, n_variables, n_responses).

        `variables` is a column's name or position, or a list of them. The default is every column.
        """
        frame = self._frame(X, missing)
        slopes = np.atleast_3d(self.mars_.predict_deriv(frame))
        if variables is None:
            return slopes
        listed = _by_label([variables] if np.isscalar(variables) else variables, self.xlabels_)
        return slopes[:, [position_of(variable, self.xlabels_, "variables") for variable in listed]]

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        output_weight: Any = None,
        missing: Any = None,
    ) -> float:
        """R², with the squared errors of several responses pooled."""
        predicted = np.column_stack([self.predict(X, missing)])
        scale = np.sqrt(_output_weights(output_weight, predicted.shape[1]))
        return float(
            r2_score(
                _responses(y, len(predicted)) * scale,
                predicted * scale,
                sample_weight=_row_weights(sample_weight, len(predicted)),
                multioutput="variance_weighted",
            )
        )

    def score_samples(self, X: Any, y: Any = None, missing: Any = None) -> Floats:
        """`1 - (error / y) ** 2` for each row, shaped as `predict`; NaN without `y`."""
        predicted = self.predict(X, missing)
        if y is None:
            return np.full(predicted.shape, np.nan)
        truth = _responses(y, len(predicted)).reshape(predicted.shape)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(1 - ((truth - predicted) / truth) ** 2)

    def summary(self) -> str:
        """A table of the terms and their coefficients, and the fit's scores."""
        check_is_fitted(self)
        n_responses, kept = len(self.coef_), iter(self.coef_.T)
        headings = [f"Coefficient {k}" for k in range(n_responses)]
        header = ["Basis Function", "Pruned", *(headings if n_responses > 1 else ["Coefficient"])]
        rows = [
            [term, "Yes", *[None] * n_responses] if term.is_pruned() else [term, "No", *next(kept)]
            for term in self.basis_
        ]
        return (
            f"Earth Model\n{ruled_table(header, rows)}\n"
            f"MSE: {self.mse_:.4f}, GCV: {self.gcv_:.4f}, "
            f"RSQ: {self.rsq_:.4f}, GRSQ: {self.grsq_:.4f}"
        )

    def trace(self) -> str:
        """Tables of the steps of the forward pass and of the pruning pass."""
        check_is_fitted(self)
        text = f"Forward Pass\n{self.forward_trace()}\n{self.mars_.stop_reason_}"
        if (pruning := self.pruning_trace()) is None:
            return text
        return f"{text}\n\nPruning Pass\n{pruning}\nSelected iteration: {pruning.selected}"

    def forward_trace(self) -> Record | None:
        """The forward pass, with `mse(i)`, `gcv(i)`, `rsq(i)` and `grsq(i)`; None if unfitted."""
        if not self.__sklearn_is_fitted__():
            return None
        history = self.mars_.forward_history_
        return Record.of(history, model_of(self.mars_).training, history["n_terms"].iloc[-1])

    def pruning_trace(self) -> Record | None:
        """The pruning pass, which also has `get_selected()`; None if there was none."""
        if not self.__sklearn_is_fitted__() or self.mars_.pruning == "none":
            return None
        return Record.of(
            self.mars_.pruning_history_, model_of(self.mars_).training, self.basis_.plen()
        )

    def get_penalty(self) -> float:
        """`penalty`, or its default."""
        return PENALTY if self.penalty is None else self.penalty

    def summary_feature_importances(self, sort_by: str | None = None) -> str:
        """A table of the importances, sorted by one of them; empty if none was asked for."""
        check_is_fitted(self)
        if sort_by is not None and sort_by not in self._importances:
            raise ValueError(
                f"sort_by must be among the fitted feature_importance_type, "
                f"{list(self._importances)}; got {sort_by!r}."
            )
        table = pd.DataFrame(self._importances, index=self.xlabels_)
        if sort_by is not None:
            table = table.sort_values(sort_by, ascending=False, kind="stable")
        return "" if table.empty else str(table.to_string(float_format="{:.2f}".format))

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """The name of each column of `transform`, with `input_features` in place of `xlabels_`."""
        check_is_fitted(self)
        labels = self.xlabels_ if input_features is None else input_features
        basis = Basis.of(model_of(self.mars_), self._labels(labels, len(self.xlabels_)))
        return np.array([*map(str, basis.piter())], dtype=object)

    def __eq__(self, other: object) -> bool:
        """Whether the options are equal, and so are any fitted terms and coefficients."""
        if not isinstance(other, Earth) or type(other) is not type(self):
            return NotImplemented
        return self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(type(self))  # a fit must not lose the estimator its place in a set

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "mars_" in state:  # as plain data, so that no private class is named
            del state["basis_"]
            state["mars_"] = state["mars_"].__getstate__()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if isinstance(packed := state.get("mars_"), dict):
            self.mars_ = EarthMARS() if "output_weights" in packed else MARS()
            self.mars_.__setstate__(packed)
            self.basis_ = Basis.of(model_of(self.mars_), self.xlabels_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "mars_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = bool(self.allow_missing)
        tags.target_tags.multi_output = True
        return tags

    def _adopt(self, mars: MARS, criteria: list[str]) -> None:
        model = model_of(mars)
        quality, null = model.quality, model.training.null
        self.mars_ = mars
        self.xlabels_ = [column.name for column in model.columns]
        self.basis_ = Basis.of(model, self.xlabels_)
        self.coef_ = model.coefficients.T.copy()
        self.mse_, self.gcv_ = quality.loss / model.training.n_samples, quality.gcv
        self.rsq_, self.grsq_ = gain(quality.loss, null.loss), gain(quality.gcv, null.gcv)
        raw = {name: getattr(model.effects, _IMPORTANCES[name]) for name in criteria}
        self._importances = {name: values / (values.sum() or 1.0) for name, values in raw.items()}
        self.feature_importances_ = (
            self._importances[criteria[0]] if len(raw) == 1 else dict(self._importances) or None
        )

    def _identity(self) -> tuple[Any, ...]:
        options = [np.asarray(value).tolist() for value in self.get_params().values()]
        if not self.__sklearn_is_fitted__():
            return (options,)
        return options, self.xlabels_, self.mars_.basis_functions_, self.coef_.tolist()

    def _criteria(self) -> list[str]:
        asked = self.feature_importance_type
        criteria = [asked] if isinstance(asked, str) else list(asked or ())
        if not _IMPORTANCES.keys() >= set(criteria):
            raise ValueError(
                f"feature_importance_type must be among {list(_IMPORTANCES)}; got {asked!r}."
            )
        return criteria

    def _labels(self, given: Any, n_inputs: int) -> list[str]:
        if given is None:
            given = getattr(self, "feature_names_in_", [f"x{j}" for j in range(n_inputs)])
        labels = [*map(str, given)]
        if len(labels) != n_inputs:
            raise ValueError(f"X has {n_inputs} columns, but {len(labels)} labels were given.")
        return labels

    def _matrix(self, X: Any, missing: Any, reset: bool) -> Floats:
        """X as floats with NaN for its gaps. As in py-earth, a vector is one column."""
        if is_frame(X):
            _require_numbers(to_pandas(X))
        elif np.asarray(X).ndim == 1 and (reset or len(self.xlabels_) == 1):
            X = np.asarray(X)[:, None]
        matrix = validate_data(
            self, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan"
        )
        if missing is not None:
            mask = np.column_stack([np.asarray(missing, dtype=bool)])
            if mask.shape != matrix.shape:
                raise ValueError(f"missing must have X's shape, {matrix.shape}; got {mask.shape}.")
            matrix = np.where(mask, np.nan, matrix)
        if not self.allow_missing and np.isnan(matrix).any():
            raise ValueError("X has missing values (NaN), which need allow_missing=True.")
        return np.asarray(matrix)

    def _frame(self, X: Any, missing: Any) -> pd.DataFrame:
        check_is_fitted(self)
        if isinstance(X, pd.DataFrame) and not hasattr(self, "feature_names_in_"):
            labels = [*map(str, X.columns)]  # scikit-learn checks only labels that are text
            if labels != self.xlabels_ and sorted(labels) == sorted(self.xlabels_):
                raise ValueError(f"X must have its columns in the order {self.xlabels_}.")
        return pd.DataFrame(self._matrix(X, missing, reset=False), columns=self.xlabels_)


def _by_label(references: Any, labels: list[str]) -> Any:
    """As in py-earth, a number that labels a column means that column, and not the position."""
    if references is None or isinstance(references, str):
        return references
    defaults = {f"x{j}": j for j in range(len(labels))}
    return [
        str(reference) if str(reference) in labels else defaults.get(reference, reference)
        for reference in references
    ]


def _require_numbers(frame: pd.DataFrame) -> None:
    """As in py-earth, categories that are numbers count as amounts. A date has no one number."""
    for name, series in frame.items():
        values = series.cat.categories.to_series() if series.dtype == "category" else series
        if (kind := kind_of(values)) in ("date", "category", "ordered"):
            held = "dates" if kind == "date" else "text"
            raise ValueError(
                f"Column {name!r} holds {held}, but Earth takes only numbers; convert it, or use "
                "pymars.MARS."
            )


def _responses(y: Any, n_rows: int) -> Floats:
    if y is None:
        raise ValueError("Earth requires y to be passed, but the target y is None.")
    remedy = " For labels, use MARSClassifier."
    return np.column_stack([vectors.read_numbers(y, "y", n_rows, remedy)])


def _row_weights(sample_weight: Any, n_rows: int) -> Floats | None:
    if sample_weight is None:
        return None
    return vectors.read_weights(_squeezed(np.asarray(sample_weight)), n_rows)


def _output_weights(output_weight: Any, n_responses: int) -> Floats:
    if output_weight is None:
        return np.ones(n_responses)
    weights = np.asarray(output_weight, dtype=np.float64)
    if weights.shape != (n_responses,) or not (np.isfinite(weights) & (weights > 0)).all():
        raise ValueError(
            f"output_weight must have a positive number for each of the {n_responses} response(s); "
            f"got {output_weight!r}."
        )
    return weights


def _squeezed(values: Floats) -> Floats:
    """A matrix of one column as a vector."""
    return values[:, 0] if values.shape[1:] == (1,) else values
