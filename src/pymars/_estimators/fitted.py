"""What every estimator can do once fitted. All of it reads the fitted model and nothing else."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from pymars._data import vectors
from pymars._data.frames import is_collection, require_table
from pymars._data.inputs import encode, read_inputs, warn_of_surprises
from pymars._inspection.parts import variance_shares
from pymars._model.model import Model
from pymars._model.terms import BasisFunction, Names
from pymars._numeric.arrays import Floats
from pymars._numeric.threads import thread_count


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
        state = {"_fitted": model, "n_features_in_": len(model.columns)}
        if model.named:
            state["feature_names_in_"] = np.array([c.name for c in model.columns], dtype=object)
        kept = {name: value for name, value in vars(self).items() if name != "feature_names_in_"}
        self.__dict__ = kept | state

    def _encode(self, X: Any, also: Iterable[int] = (), warn: bool = True) -> Floats:
        """X as an encoded table, of which only the columns in use, and `also`, mean anything."""
        model = self._model
        inputs = read_inputs(X)
        if model.named or isinstance(inputs, pd.DataFrame) or inputs.shape[1] != len(model.columns):
            validate_data(self, inputs, reset=False, skip_check_array=True)
        # A custom factor is handed the whole table, and may read any of it.
        needed = None if model.has_custom_factors else sorted({*model.used, *also})
        table = encode(inputs, model.columns, needed)
        if warn:
            warn_of_surprises(inputs, table, model.columns, model.may_surprise(table))
        return table

    def _prepare(self, X: Any, also: Iterable[int] = ()) -> Floats:
        """X as the terms see it."""
        return self._model.prepare(self._encode(X, also))

    def _offset(self, offset: Any, n_rows: int) -> Floats | None:
        """The offset as a matrix. It is required exactly when training had one."""
        model = self._model
        if model.response.needs_offset and offset is None:
            raise ValueError("This model was fitted with an offset; pass offset (0 for none).")
        if offset is None:
            return None
        if not model.response.needs_offset:
            raise ValueError("This model was fitted without an offset, so it takes none.")
        matrix = vectors.read_offset(offset, n_rows)
        multinomial = model.response.link.couples_outputs and not np.isscalar(offset)
        vectors.check_offset(matrix, model.coefficients.shape[1], multinomial)
        return matrix

    def _require_weights(self, sample_weight: Any) -> None:
        """Fitting a weighted model again without its weights would answer another question."""
        if sample_weight is None and self._model.training.weight_type != "none":
            raise ValueError(
                "This model was fitted with weights; pass sample_weight (all 1 for none)."
            )

    def _linear(self, X: Any, offset: Any) -> Floats:
        """The prediction on the link scale, (n, n_outputs)."""
        return self._predict_by(lambda _, linear: linear, X, offset)

    def _check_inputs(self, X: Any, offset: Any) -> None:
        """Raise or warn as a prediction would. Of a Dask collection, only the layout is known."""
        if is_collection(X):
            self._check_layout(X)
            self._offset(None if offset is None else 0.0, 1)
        else:
            self._offset(offset, len(self._encode(X)))

    def _check_layout(self, X: Any) -> None:
        require_table(X)
        layout = X._meta if isinstance(X._meta, pd.DataFrame) else np.empty((0, X.shape[1]))
        validate_data(self, layout, reset=False, skip_check_array=True)

    def _by_row(
        self, read: Callable[..., Any], X: Any, *offset: Any, weights: Any = None, **options: Any
    ) -> Any:
        """`read(model, table)`, which is lazy if X is on Dask.

        `read` also gets the offset, if one is passed, and then any weights. The options are
        those of `_encode`.
        """
        if not is_collection(X):
            table = self._encode(X, **options)
            extras = [self._offset(given, len(table)) for given in offset]
            if weights is not None:
                extras.append(vectors.read_weights(weights, len(table)))
            return read(self._model, table, *extras)
        from pymars._data.dask.results import apply_lazily

        self._check_layout(X)
        extras = [self._offset(None if given is None else 0.0, 1) for given in offset]
        if weights is not None:
            extras.append(np.ones(1))
        typical = np.array([[column.typical for column in self._model.columns]])
        like = read(self._model, typical, *extras)
        frozen = copy.copy(self)  # a later fit must not change what is yet to be computed

        def method(part: Any, its_offset: Any, its_weights: Any) -> Any:
            offsets = [its_offset] if offset else []
            return frozen._by_row(read, part, *offsets, weights=its_weights, **options)

        return apply_lazily(method, like[:0], X, offset[0] if offset else None, weights)

    def _predict_by(self, finish: Callable[[Model, Floats], Any], X: Any, offset: Any) -> Any:
        """`finish` of the prediction on the link scale."""
        n_threads = thread_count(self.n_jobs or (1 if is_collection(X) else None))

        def read(model: Model, table: Floats, shift: Floats | None) -> Any:
            linear = model.linear(model.prepare(table), n_threads)
            return finish(model, linear if shift is None else linear + shift)

        return self._by_row(read, X, offset)

    @property
    def basis_functions_(self) -> list[BasisFunction]:
        """The terms, intercept first, in the user's units."""
        return list(self._model.terms)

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
        return self._by_row(lambda model, table: model.outside(table).any(axis=1), X, warn=False)
