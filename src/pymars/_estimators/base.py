"""The options that all estimators share, and the course of `fit`."""

import copy
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import numpy as np
from sklearn.base import TransformerMixin, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from pymars._data.encoding import Encoding, Sample
from pymars._data.frames import is_collection
from pymars._data.parts import Given
from pymars._data.rows import load_rows
from pymars._data.source import Origin, Source, parts_of
from pymars._data.survey import Chunk, Survey, read_chunk, take_survey
from pymars._data.vectors import by_name
from pymars._estimators import options
from pymars._estimators.cycles import apart_from_cycles, with_cycles
from pymars._estimators.edits import kept_terms, read_edits
from pymars._estimators.fitted import FittedModel
from pymars._estimators.strategies.editing import edit
from pymars._glm.constraints import ConstraintSet
from pymars._glm.losses.base import Loss
from pymars._glm.monotone import Monotone
from pymars._mars.dataset import Dataset, prepare
from pymars._mars.search.knots import Spans
from pymars._mars.search.rules import Rules
from pymars._mars.search.split import Split
from pymars._mars.settings import Settings
from pymars._mars.trends import prepare_search
from pymars._model.effects import condition_number
from pymars._model.factors import Factor, HingeFunction
from pymars._model.model import Model
from pymars._model.terms import BasisFunction, Names
from pymars._model.withholding import described_anew
from pymars._numeric.arrays import Floats
from pymars._numeric.criterion import Penalty, Rule
from pymars._numeric.threads import Threads, single_threaded_blas, thread_count
from pymars._storage import Unsaved
from pymars.exceptions import DependentTermsWarning

ILL_CONDITIONED = 1e10
NEEDS_MEMORY = (
    "{} needs the rows in memory, so it cannot take a Dask collection. Pass a sample in memory, or "
    "use plain MARS or MARSCV."
)

# The arguments of the current call to `_find_best_split`, and how to find the standard answer.
_step: ContextVar[tuple[list[BasisFunction], Floats, Callable[[], Split | None]]] = ContextVar(
    "step"
)


class Job(NamedTuple):
    """One call of `fit` on data in memory."""

    sample: Sample
    encoding: Encoding
    settings: Settings
    threads: Threads
    origin: Origin

    def dataset(self) -> Dataset:
        return prepare_search(load_rows(self.sample, self.threads), self.encoding, self.settings)


class BaseMARS(TransformerMixin, FittedModel, ABC):
    """The course of `fit`, and the options that every estimator has. `MARS` documents them."""

    max_terms: int
    max_degree: int
    penalty: Penalty
    minspan: int | str
    endspan: int | str
    alpha: float
    standardize: bool
    smooth: bool
    verbose: bool | int
    threshold: float
    knots: Any
    interaction_cst: Any
    monotonic_cst: Any
    linear_features: Any
    hinge_types: Any
    extrapolation: str
    categorical_features: Any
    weight_type: str
    n_jobs: int | None
    criterion: str
    keep_terms: Any
    periodic_features: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the model. If this fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            Numbers, booleans, dates, text and categories, with or without gaps. All but
            `BoostedMARS` also take a Dask array or frame.
        y : array of shape (n_samples,) or, for a regressor, (n_samples, n_responses)
        sample_weight : array of shape (n_samples,), optional
            Read as `weight_type` says. A row of weight 0 is dropped.
        offset : array of shape (n_samples,) or (n_samples, n_outputs), optional
            A known part of the prediction on the link scale, such as the log of exposure.
        """
        return self._fit(X, y, sample_weight, offset)

    def refit(
        self,
        X: Any,
        y: Any,
        drop: Any = (),
        add: Any = (),
        knots: Any = None,
        *,
        sample_weight: Any = None,
        offset: Any = None,
    ) -> "BaseMARS":
        """A new model with edited terms, and their coefficients fitted to these rows. No search.

        The loss and any monotone constraints are this model's. With no edit it recalibrates. A
        tuned, sparse or boosted model gives a plain `MARS` or `MARSClassifier`, with no shrinkage.

        Parameters
        ----------
        X, y, sample_weight, offset
            As for `fit`, with the same columns. Weights and an offset are required if it had them.
        drop : list, optional
            Terms as `terms()` prints them, or columns, which lose all their terms.
        add : list of str, optional
            Terms, such as `"max(0, age - 25)"` or `"[region in {east}] * age"`.
        knots : dict or "round", optional
            `{column: {old: new}}`, or the roundest values that cost next to nothing. Rounding
            leaves the knots of `keep_terms` and of `add` where they are.
        """
        started = time.perf_counter()
        model = self._model
        edited = self._plain_copy()
        # What only a search needs may have been saved by name alone.
        recipe = copy.copy(edited).set_params(knots="auto", keep_terms=None)
        for name, default in (("penalty", model.quality.penalty), ("hinge_types", None)):
            if isinstance(getattr(recipe, name), Unsaved):
                setattr(recipe, name, default)
        options.check_options(vars(recipe))
        custom = [kind for kind in recipe.hinge_types or () if kind is not HingeFunction]
        self._check_inputs(X, offset)
        self._require_weights(sample_weight)
        y = by_name(y, model.response.names)
        source = Source(parts_of(Given(X, y, sample_weight, offset)), is_classifier(self))
        survey = source.survey(self.categorical_features)
        survey.settle_kinds()
        encoding = edited._encoding(survey)
        model = described_anew(model, encoding.columns)
        edits = read_edits(model, drop, add, knots, self.keep_terms, custom)
        _read_as(model, encoding)
        if len(survey.response_names) != len(model.response.names):
            raise ValueError(f"y must have {len(model.response.names)} column(s), as in fit.")
        settings = replace(BaseMARS._settings(recipe, encoding), smooth=False, split_hook=None)
        unsearched = replace(settings, linear=frozenset(range(len(model.columns))))
        with single_threaded_blas(), source.rows(encoding, self.n_jobs) as rows:
            data = prepare(rows, encoding, unsearched)
            edited._finish(edit(model, data, settings, edits), started)
        kept = kept_terms(edited._model)
        if kept != edits.kept or not kept:
            names = Names(model.columns, edited._model.terms)
            edited.keep_terms = [names.term(term) for term in kept] or None
        return edited

    def transform(self, X: Any) -> Floats:
        """The value of each term on each row, (n_samples, n_terms), intercept first."""
        return self._by_row(_design, X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.required = True
        return tags

    def _is_valid_interaction(self, basis: BasisFunction, new_hinge: Factor) -> bool:
        """Override this to forbid some products of a parent term and a new factor.

        It can only narrow the search, and is asked once for each candidate.
        """
        return basis.degree < self.max_degree and new_hinge.variable not in basis.variables

    def _find_best_split(self, basis: list[BasisFunction], y: Floats) -> Split | None:
        """Override this to watch or steer each step, given the terms so far and the residuals.

        Return a split, or None to stop. This base method finds the standard one.
        """
        terms, residuals, find = _step.get()
        if list(basis) != terms or not (y is residuals or np.array_equal(y, residuals)):
            raise ValueError("super()._find_best_split must get the arguments that the hook got.")
        return find()

    @abstractmethod
    def _loss(self, n_classes: int) -> Loss: ...

    @abstractmethod
    def _fit_job(self, job: Job) -> Model:
        """Fit rows in memory."""

    @abstractmethod
    def _plain_copy(self) -> "BaseMARS":
        """An estimator with these options, for a model that has a pruning path and nothing more."""

    @abstractmethod
    def _fit_partitions(self, source: Source, encoding: Encoding, settings: Settings) -> Model:
        """Fit rows on Dask."""

    def _fit(self, X: Any, y: Any, sample_weight: Any, offset: Any, groups: Any = None) -> Self:
        started = time.perf_counter()
        options.check_options(vars(self))
        with single_threaded_blas():
            if is_collection(X):
                model = self._fit_collection(Given(X, y, sample_weight, offset, groups))
            else:
                chunk = read_chunk(X, y, sample_weight, offset, is_classifier(self))
                with Threads(thread_count(self.n_jobs)) as threads:
                    model = self._fit_job(self._job(chunk, Origin(y, groups, chunk.kept), threads))
        training = replace(model.training, has_groups=groups is not None)
        self._finish(replace(model, training=training), started)
        return self

    def _fit_collection(self, given: Given) -> Model:
        if self._overrides("_find_best_split"):
            raise ValueError(NEEDS_MEMORY.format("_find_best_split"))
        source = Source(parts_of(given), is_classifier(self))
        encoding = self._encoding(source.survey(self.categorical_features))
        return self._fit_partitions(source, encoding, self._settings(encoding))

    def _finish(self, model: Model, started: float) -> None:
        if not model.quality.converged:
            warnings.warn(
                "The coefficients did not converge, so they may not minimise the loss. Rescale y, "
                "remove nearly duplicate inputs, or lower max_terms.",
                ConvergenceWarning,
                stacklevel=4,
            )
        if model.moments and (condition := condition_number(model.moments)) > ILL_CONDITIONED:
            warnings.warn(
                f"The basis is ill-conditioned (condition number {condition:.1e}), so single "
                "coefficients are unreliable. Remove nearly duplicate inputs, raise minspan or "
                "penalty, lower max_terms, or use SparseMARS.",
                DependentTermsWarning,
                stacklevel=4,
            )
        phases = model.training.timings
        total = time.perf_counter() - started
        timings = {"prepare": total - sum(phases.values()), **phases, "total": total}
        self._adopt(model.with_timings(timings))

    def _job(self, chunk: Chunk, origin: Origin, threads: Threads) -> Job:
        survey = take_survey(chunk, self.categorical_features, is_classifier(self))
        encoding = self._encoding(survey)
        return Job(encoding.apply(chunk), encoding, self._settings(encoding), threads, origin)

    def _encoding(self, survey: Survey) -> Encoding:
        class_weight = getattr(self, "class_weight", None)
        encoding = Encoding(survey, self._weight_type(survey), class_weight)
        encoding.columns = with_cycles(self.periodic_features, encoding.columns)
        return encoding

    def _weight_type(self, survey: Survey) -> str:
        return self.weight_type

    def _settings(self, encoding: Encoding) -> Settings:
        columns = encoding.columns
        loss = self._loss(len(encoding.classes))
        minspan, endspan = (None if s == "auto" else int(s) for s in (self.minspan, self.endspan))
        degree, groups = options.interaction_limits(self.interaction_cst, self.max_degree, columns)
        signs = options.monotone_signs(self.monotonic_cst, columns)
        rules = Rules(
            degree,
            Spans(minspan, endspan, self.alpha, len(columns)),
            apart_from_cycles(groups, signs, columns),
            tuple(self.hinge_types or [HingeFunction]),
            self._is_valid_interaction if self._overrides("_is_valid_interaction") else None,
        )
        linear = options.numeric_positions(self.linear_features, columns, "linear_features")
        return Settings(
            loss,
            rules,
            self.max_terms,
            self.penalty,
            self.threshold,
            options.knot_rule(self.knots, columns, linear),
            linear,
            ConstraintSet(Monotone(j, sign) for j, sign in signs.items()),
            extrapolation=self.extrapolation,
            smooth=self.smooth,
            split_hook=self._call_split_hook if self._overrides("_find_best_split") else None,
            criterion=None if self.criterion == "auto" else cast(Rule, self.criterion),
            kept=options.listed_terms(self.keep_terms, columns, "keep_terms", rules.custom_types),
            verbose=int(self.verbose),
        )

    def _overrides(self, hook: str) -> bool:
        return getattr(getattr(self, hook), "__func__", None) is not getattr(BaseMARS, hook)

    def _call_split_hook(
        self, terms: list[BasisFunction], residuals: Floats, find: Callable[[], Split | None]
    ) -> Split | None:
        token = _step.set((list(terms), residuals, find))
        try:
            return self._find_best_split(terms, residuals)
        finally:
            _step.reset(token)


class Summing(BaseMARS):
    """An estimator that needs only sums over the rows, and so fits in memory and on Dask alike."""

    @abstractmethod
    def _fit_data(self, data: Dataset, settings: Settings) -> Model: ...

    def _fit_job(self, job: Job) -> Model:
        return self._fit_data(job.dataset(), job.settings)

    def _fit_partitions(self, source: Source, encoding: Encoding, settings: Settings) -> Model:
        with source.rows(encoding, self.n_jobs) as rows:
            return self._fit_data(prepare_search(rows, encoding, settings), settings)


def _design(model: Model, table: Floats) -> Floats:
    return model.design(model.prepare(table))


def require_fitted(estimator: Any, parameter: str) -> BaseMARS:
    if not isinstance(estimator, BaseMARS):
        raise TypeError(
            f"{parameter} must be a fitted PyMARS estimator; got {type(estimator).__name__}. From "
            "a pipeline or a search, pass the estimator inside it; from an Earth, its mars_."
        )
    estimator._model  # noqa: B018 (it raises NotFittedError)
    return estimator


def _read_as(model: Model, encoding: Encoding) -> None:
    """Make `encoding` read the columns and the response as a fitted model does."""
    response = model.response
    if tuple(encoding.classes.tolist()) != response.classes:
        raise ValueError(
            f"y must have the model's classes, {list(response.classes)}; got "
            f"{encoding.classes.tolist()}."
        )
    encoding.columns, encoding.named = model.columns, model.named
    encoding.response_names, encoding.y_is_matrix = response.names, response.is_matrix
