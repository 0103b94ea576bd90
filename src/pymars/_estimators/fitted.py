"""What every estimator can do once fitted. All of it reads the fitted model and nothing else."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self, TypeVar, cast, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from pymars._data import vectors
from pymars._data.cells import is_collection, require_table
from pymars._data.parts import Given
from pymars._estimators.options import check_options
from pymars._inspection import curves, parts, tables
from pymars._inspection.curves import segments
from pymars._inspection.layout import Summary
from pymars._inspection.parts import slopes_of, variance_shares
from pymars._inspection.summary import summarise
from pymars._inspection.tables import sobol
from pymars._inspection.views import view_of
from pymars._model.factors import Curve, Factor
from pymars._model.model import Model
from pymars._model.terms import BasisFunction, Names, rewritten
from pymars._model.withholding import without_unused
from pymars._numeric.arrays import Floats
from pymars._numeric.threads import thread_count
from pymars._storage import (
    Estimator,
    FilePath,
    Hook,
    Saved,
    Unsaved,
    model_state,
    restored,
    write,
)

Fitted = TypeVar("Fitted", bound="FittedModel")


class NewRows(NamedTuple):
    """Rows to predict. Their offset and weights are checked only if they are asked for."""

    model: Model
    table: Floats  # encoded
    given: Given

    @property
    def prepared(self) -> Floats:
        return self.model.prepare(self.table)

    @property
    def offset(self) -> Floats | None:
        return self.model.read_offset(self.given.offset, len(self.table))

    @property
    def weights(self) -> Floats | None:
        weights = self.given.sample_weight
        return None if weights is None else vectors.read_weights(weights, len(self.table))

    def linear(self, n_threads: int = 1) -> Floats:
        """The prediction on the link scale, (n, n_outputs)."""
        offset, linear = self.offset, self.model.linear(self.prepared, n_threads)
        return linear if offset is None else linear + offset


class FittedModel(BaseEstimator):
    """Holds the model, and turns the user's tables into what the model reads."""

    smooth: bool
    n_jobs: int | None
    _fitted: Model

    @property
    def _model(self) -> Model:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first.")
        return self._fitted

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def _adopt(self, model: Model) -> None:
        """Become the fitted estimator for this model, in one step that Ctrl-C cannot split."""
        kept = {name: value for name, value in vars(self).items() if name != "feature_names_in_"}
        self.__dict__ = kept | {"_fitted": model} | model.feature_attributes

    def _check_inputs(self, X: Any, offset: Any) -> None:
        """Raise or warn as a prediction would. Of a Dask collection, only the layout is known."""
        model = self._model
        if is_collection(X):
            require_table(X)
            layout = X._meta if isinstance(X._meta, pd.DataFrame) else np.empty((0, X.shape[1]))
            validate_data(self, layout, reset=False, skip_check_array=True)
            model.read_offset(None if offset is None else 0.0, 1)
        else:
            model.read_offset(offset, len(model.encode(X, owner=self)))

    def _by_row(
        self,
        read: Callable[[Model, NewRows], Any],
        given: Given,
        also: Iterable[int] = (),
        warn: bool = True,
    ) -> Any:
        """`read` of some new rows, which is lazy if they are on Dask. See `Model.encode`."""
        model = self._model
        if not is_collection(given.X):
            table = model.encode(given.X, also, warn, owner=self)
            return read(model, NewRows(model, table, given))
        from pymars._data.dask.results import apply_lazily  # Dask is optional, and slow to import

        self._check_inputs(given.X, 0.0 if model.response.needs_offset else None)
        typical = np.array([[column.typical for column in model.columns]])
        weight, offset = (None if v is None else 1.0 for v in (given.sample_weight, given.offset))
        like = read(model, NewRows(model, typical, Given(None, None, weight, offset)))
        frozen = copy.copy(self)  # a later fit must not change what is yet to be computed

        def method(X: Any, offset: Any, weights: Any) -> Any:
            return frozen._by_row(read, Given(X, None, weights, offset), also, warn)

        return apply_lazily(method, like[:0], given.X, given.offset, given.sample_weight)

    def _predict_by(self, finish: Callable[[Floats], Any], X: Any, offset: Any) -> Any:
        """`finish` of the prediction on the link scale."""
        n_threads = thread_count(self.n_jobs or (1 if is_collection(X) else None))
        return self._by_row(lambda _, rows: finish(rows.linear(n_threads)), Given(X, offset=offset))

    @property
    def basis_functions_(self) -> list[BasisFunction]:
        """The terms, intercept first, in the user's units."""
        model = self._model

        def informed(factor: Factor) -> Factor:
            specials = model.columns[factor.variable].specials
            return (
                factor._changed(_specials=specials)
                if specials and isinstance(factor, Curve)
                else factor
            )

        has_specials = any(column.specials for column in model.columns)
        return list(rewritten(model.terms, informed) if has_specials else model.terms)

    @property
    def cubic_basis_(self) -> list[BasisFunction] | None:
        """With `smooth=True`, `basis_functions_`, whose hinges are then cubic; otherwise None."""
        return self.basis_functions_ if self.smooth else None

    @property
    def coefficients_(self) -> Floats:
        """One for each term, with a last axis for several responses or three or more classes."""
        coefficients = self._model.shaped(self._model.coefficients).copy()
        coefficients.flags.writeable = False  # a change would not reach the model; see `refit`
        return coefficients

    @property
    def gcv_score_(self) -> float:
        """Generalised cross-validation's estimate of the mean loss on new rows."""
        return self._model.quality.gcv

    @property
    def feature_importances_(self) -> Floats:
        """Each input's share of the variance of the effects; all 0 for a constant model."""
        return variance_shares(self._model)

    @property
    def condition_number_(self) -> float:
        """Of B'B, with the columns of the design matrix B scaled to unit length."""
        return self._model.effects.condition_number

    @property
    def stop_reason_(self) -> str:
        """The rule that ended the search, and the option that governs it."""
        return self._model.training.stop_reason

    @property
    def timings_(self) -> dict[str, float]:
        """Seconds spent in each phase of `fit`."""
        return dict(self._model.training.timings)

    @property
    def forward_history_(self) -> pd.DataFrame:
        """A row for each forward step: the terms added, the size, the RSS or deviance, and GCV."""
        steps = self._model.training.steps
        names = Names(self._model.columns, [term for step in steps for term in step.terms])
        return pd.DataFrame(
            {
                "term": [", ".join(map(names.term, step.terms)) for step in steps],
                "n_terms": np.cumsum([len(step.terms) for step in steps], dtype=int),
                "rss": [step.loss for step in steps],
                "gcv": [step.gcv for step in steps],
            }
        ).rename_axis("step")

    def get_anova_decomposition(self) -> dict[int, list[BasisFunction]]:
        """The terms by interaction order: 0 is the intercept, and 1 the main effects."""
        terms = self.basis_functions_
        degrees = sorted({term.degree for term in terms})
        return {degree: [term for term in terms if term.degree == degree] for degree in degrees}

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """The name of each term, and so of each column of `transform`."""
        model = self._model
        columns = model.columns
        if input_features is not None:
            if len(input_features) != len(columns):
                raise ValueError(
                    f"input_features should have length equal to number of features "
                    f"({len(columns)}), got {len(input_features)}."
                )
            if model.named and list(input_features) != [column.name for column in columns]:
                raise ValueError("input_features is not equal to feature_names_in_.")
            columns = tuple(c.renamed(str(n)) for c, n in zip(columns, input_features, strict=True))
        return np.array([*map(Names(columns, model.terms).term, model.terms)], dtype=object)

    def out_of_range(self, X: Any) -> NDArray[np.bool_]:
        """Flag the rows on which the model extrapolates.

        Those have, in a column that the model uses, a number outside the training range, a rare or
        unseen level, a gap where training had none, or a place in a cycle that training lacked.
        """
        return self._by_row(
            lambda model, rows: model.outside(rows.table).any(axis=1), Given(X), warn=False
        )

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
        view = view_of(model, self._model.position(column, "column"), cycle)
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
            j = self._model.position(reference, "bounds")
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
        return segments(self._purified, self._model.position(column, "column"))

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

        def read(model: Model, rows: NewRows) -> pd.DataFrame:
            return parts.explain(model, rows.prepared, rows.offset, by)

        frame = self._by_row(read, Given(X, offset=offset))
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
        return self._by_row(
            lambda model, rows: slopes_of(model, rows.table, rows.offset), Given(X, offset=offset)
        )

    @property
    def _purified(self) -> Model:
        parts.warn_if_unpurified(self._model)
        return self._model

    def save(self, path: FilePath, *, keep_unused: bool = False) -> None:
        """Write the fitted model and the options to a JSON file that `pymars.load` reads.

        The file is replaced whole or not at all. A function or object that only fitting used, such
        as a callable `penalty`, is recorded by name. A subclass is saved as its built-in base.

        Parameters
        ----------
        path : str or path-like
        keep_unused : bool, default=False
            Also write the levels, quantiles and pruned knots of the columns that the equation does
            not use. The loaded model can then be pruned to a size that does use them.

        Raises
        ------
        ValueError
            If the model has a custom factor or a `CustomLoss`, or is too large to be loaded.
        """
        model = self._model if keep_unused else without_unused(self._model)
        kind = _built_in(type(self))
        options = {name: getattr(self, name) for name in inspect.signature(kind).parameters}
        check_saved_options(options)
        hooks = {
            hook: Unsaved.of(getattr(self, hook)).name
            for hook in get_args(Hook)
            if getattr(getattr(self, hook), "__func__", None) is not getattr(kind, hook)
        }
        write(path, Saved(cast(Estimator, kind.__name__), options, hooks, model))

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_fitted" in state:
            state["_fitted"] = model_state(without_unused(state["_fitted"]))
        unsaved = {name: value.name for name, value in state.items() if isinstance(value, Unsaved)}
        return {name: state[name] for name in state if name not in unsaved} | {"_unsaved": unsaved}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        state |= {option: Unsaved(name) for option, name in state.pop("_unsaved", {}).items()}
        # An earlier release's pickle lacks the options that came later.
        options = inspect.signature(_built_in(type(self))).parameters
        defaults = {name: option.default for name, option in options.items()}
        super().__setstate__(defaults | restored(state))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = dict(vars(self))  # the model never changes, so it is shared
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # The default would go by way of the pickle, which leaves the unused columns out.
        twin = memo[id(self)] = copy.copy(self)
        options = {name: value for name, value in vars(self).items() if name != "_fitted"}
        twin.__dict__.update(copy.deepcopy(options, memo))
        return twin

    def __sklearn_clone__(self) -> Self:
        # A clone that forgot a loaded estimator's hooks would quietly run another search.
        clone: Self = super().__sklearn_clone__()
        for name, value in vars(self).items():
            if isinstance(value, Unsaved):
                setattr(clone, name, value)
        return clone


def model_of(estimator: Any, parameter: str = "model") -> Model:
    """What the layers above work on. `parameter` is named in the error if there is none."""
    if not isinstance(estimator, FittedModel):
        raise TypeError(
            f"{parameter} must be a fitted PyMARS estimator; got {type(estimator).__name__}. From "
            "a pipeline, pass its last step and the transformed X; from a search, the estimator "
            "inside it; from an Earth, its mars_."
        )
    return estimator._model


def with_model(estimator: Fitted, model: Model) -> Fitted:
    """A copy of the estimator that has another model."""
    twin = copy.copy(estimator)
    twin._adopt(model)
    return twin


def check_saved_options(options: Mapping[str, Any]) -> None:
    """Check the options, apart from those known only by name."""
    check_options({k: value for k, value in options.items() if not isinstance(value, Unsaved)})


def _built_in(kind: type) -> type:
    """The nearest of a class's ancestors that a file can name."""
    return next(
        base
        for base in kind.__mro__
        if base.__module__ == "pymars" and base.__name__ in get_args(Estimator)
    )
