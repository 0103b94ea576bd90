"""The options that all estimators share, and the course of `fit`."""

import copy
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from itertools import starmap
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from pymars._data.parts import Given, Parts
from pymars._data.survey import Survey, parts_of, read_chunk, survey_of
from pymars._estimators import options
from pymars._estimators.editing import band, edit
from pymars._estimators.edits import DEFAULT_BANDS, kept_terms, read_bands, read_edits
from pymars._estimators.exposure import with_exposures
from pymars._estimators.fitted import FittedModel, with_model
from pymars._estimators.job import Encoded, Job
from pymars._estimators.options import with_cycles
from pymars._glm.losses.base import Loss
from pymars._glm.shapes import Convex, Monotone
from pymars._inspection.scores import score
from pymars._mars.dataset import Dataset, prepare
from pymars._mars.search.families import Split
from pymars._mars.search.knots import Spans
from pymars._mars.search.rules import Rules
from pymars._mars.settings import Settings
from pymars._model.effects import condition_number
from pymars._model.encoding import Encoding
from pymars._model.factors import Factor, HingeFunction
from pymars._model.jumps import tabled_input
from pymars._model.model import Model
from pymars._model.responses import Response
from pymars._model.terms import BasisFunction, Names
from pymars._model.withholding import described_anew
from pymars._numeric.arrays import Floats
from pymars._numeric.criterion import Penalty, Rule
from pymars._numeric.threads import single_threaded_blas
from pymars._storage import Unsaved
from pymars.exceptions import DependentTermsWarning

ILL_CONDITIONED = 1e10

# The arguments of the current call to `_find_best_split`, and how to find the standard answer.
_step: ContextVar[tuple[list[BasisFunction], Floats, Callable[[], Split | None]]] = ContextVar(
    "step"
)


class _Editing(NamedTuple):
    model: Model
    data: Dataset
    settings: Settings
    custom: Sequence[type]  # the user's own kinds of factor
    job: Job
    started: float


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
    step_features: Any
    special_values: Any
    keep_features: Any
    convex_cst: Any

    _steps_by_default: ClassVar = False

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None
    ) -> Self:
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
        groups : array of shape (n_samples,), optional
            A label for each row's subject, site or other cluster. The criterion then counts the
            clusters where their errors are shared, and any folds keep each one together.
        """
        return self._fit(Given(X, y, sample_weight, offset, groups))

    def refit(
        self,
        X: Any,
        y: Any,
        drop: Any = (),
        add: Any = (),
        knots: Any = None,
        *,
        fix: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
    ) -> "BaseMARS":
        """A new model with edited terms, and their coefficients fitted to these rows. No search.

        The loss and any constraints are this model's. With no edit it recalibrates. A
        tuned, sparse or boosted model gives a plain `MARS` or `MARSClassifier`, with no shrinkage.
        Otherwise the terms keep the penalties that the fit chose, unless `shrinkage` is False.

        Parameters
        ----------
        X, y, sample_weight, offset, groups
            As for `fit`, with the same columns. Weights and an offset are required if it had them.
        drop : list, optional
            Terms as `terms()` prints them, or columns, which lose all their terms.
        add : list of str, optional
            Terms, such as `"max(0, age - 25)"` or `"[region in {east}] * age"`.
        knots : dict or "round", optional
            `{column: {old: new}}`, or the roundest values that cost next to nothing. Rounding
            leaves the knots of `keep_terms` and of `add` where they are.
        fix : dict, optional
            `{term: coefficient}`, or `{column: {level or value: effect}}` for an input's whole
            effect, on the link scale and up to a constant. A number's points are joined by straight
            lines, and are level beyond the ends. These outlast a later `refit`, until `drop` names
            them or `fix` gives a term None.
        """
        edited = self._plain_copy()
        given = Given(X, y, sample_weight, offset, groups)
        with edited._editing(self._model, given) as (model, data, settings, custom, job, started):
            edits = read_edits(model, drop, add, knots, fix, self.keep_terms, custom)
            edited._finish(edit(model, data, settings, edits), job, started)
        kept = kept_terms(edited._model)
        if kept != edits.kept or not kept:
            names = Names(model.columns, edited._model.terms)
            edited.keep_terms = [names.term(term) for term in kept] or None
            edited.keep_features = None
        return edited

    def banded(
        self,
        X: Any,
        y: Any,
        bands: Any = DEFAULT_BANDS,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
    ) -> "BaseMARS":
        """A new model in which each input has a few round bands: a tariff, or a scorecard.

        Numbers and dates get steps, and a category's levels are grouped, where that costs the loss
        least. Monotone constraints hold. The result is a plain `MARS` or `MARSClassifier`, whose
        rating table is exact.

        Parameters
        ----------
        X, y, sample_weight, offset, groups
            As for `refit`.
        bands : int or dict, default=5
            The most bands for an input, besides any for a gap or a special value; or
            `{column: count or edges}`, with 5 for the rest. Each edge begins a band.
        """
        if options.bends_of(self.convex_cst, self._model.columns):
            raise ValueError(
                "Steps cannot be held to convex_cst; set it to None to band the model."
            )
        # Steps are level beyond the data already, and a bound would part the model from its table.
        card = self._plain_copy().set_params(extrapolation="unbounded", smooth=False)
        card.set_params(keep_terms=None, keep_features=None, linear_features=None)
        given = Given(X, y, sample_weight, offset, groups)
        with card._editing(self._model, given) as (model, data, settings, custom, job, started):
            kept = kept_terms(model, self.keep_terms, custom)
            card._finish(band(model, data, settings, read_bands(model, bands), kept), job, started)
        return card

    def transform(self, X: Any) -> Floats:
        """The value of each term on each row, (n_samples, n_terms), intercept first."""
        return self._by_row(lambda model, rows: model.design(rows.prepared), Given(X))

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
    def _response(self) -> Response:
        """The kind of response, before any y has been seen."""

    @abstractmethod
    def _loss(self, response: Response) -> Loss: ...

    @abstractmethod
    def _fit_job(self, job: Job) -> Model: ...

    @abstractmethod
    def _plain_copy(self) -> "BaseMARS":
        """An estimator with these options, for a model that has a pruning path and nothing more."""

    def _fit(self, given: Given) -> Self:
        started = time.perf_counter()
        options.check_options(vars(self))
        with single_threaded_blas():
            job = self._job(given)
            if job.settings.split_hook:
                job.in_memory("_find_best_split")
            model = self._fit_job(job)
        training = replace(model.training, has_groups=given.groups is not None)
        self._finish(replace(model, training=training), job, started)
        return self

    @contextmanager
    def _editing(self, model: Model, given: Given) -> Iterator[_Editing]:
        """Some rows as the model reads them, and these options without those of a search."""
        started = time.perf_counter()
        # What only a search needs may have been saved by name alone.
        recipe = copy.copy(self).set_params(knots="auto", keep_terms=None, keep_features=None)
        for name, default in (("penalty", model.quality.penalty), ("hinge_types", None)):
            if isinstance(getattr(recipe, name), Unsaved):
                setattr(recipe, name, default)
        options.check_options(vars(recipe))
        custom = [kind for kind in recipe.hinge_types or () if kind is not HingeFunction]
        job = recipe._job_like(model, given)
        settings = replace(job.settings, smooth=False, split_hook=None)
        unsearched = replace(settings, linear=frozenset(range(len(model.columns))))
        with single_threaded_blas(), job.rows() as rows:
            data = prepare(rows, job.encoding, unsearched)
            model = described_anew(model, data.columns)
            yield _Editing(model, data, settings, custom, job, started)

    def _score(self, given: Given) -> float:
        model = self._model
        return score(
            model, self._loss(model.response.judged), parts_of(given), self.n_jobs, owner=self
        )

    def _finish(self, model: Model, job: Job, started: float) -> None:
        if not model.quality.converged:
            warnings.warn(
                "The coefficients did not converge, so they may not minimise the loss. Rescale y, "
                "remove nearly duplicate inputs, or lower max_terms.",
                ConvergenceWarning,
                stacklevel=4,
            )
        fitted = tuple(range(len(model.terms) - len(model.overrides)))
        condition = condition_number(model.moments.restricted(fitted)) if model.moments else 1.0
        if condition > ILL_CONDITIONED:
            warnings.warn(
                f"The basis is ill-conditioned (condition number {condition:.1e}), so single "
                "coefficients are unreliable. Remove nearly duplicate inputs, raise minspan or "
                "penalty, lower max_terms, or use SparseMARS.",
                DependentTermsWarning,
                stacklevel=4,
            )
        model = with_exposures(model, job)
        phases = model.training.timings
        total = time.perf_counter() - started
        timings = {"prepare": total - sum(phases.values()), **phases, "total": total}
        self._adopt(model.with_timings(timings))

    def _job(self, given: Given) -> Job:
        """Look at the rows, decide how to read them, and resolve the options against them."""
        response = self._response()
        chunks = parts_of(given).map(read_chunk, response.read)
        encoding = self._encoding(survey_of(chunks, self.categorical_features, response.has_labels))
        return self._job_of(chunks, encoding, given)

    def _job_like(self, model: Model, given: Given) -> Job:
        """`_job`, with the rows read as a fitted model reads them."""
        with_model(self, model)._check_inputs(given.X, given.offset)
        if given.sample_weight is None and model.training.weight_type != "none":
            # Fitting it again without them would answer another question.
            raise ValueError(
                "This model was fitted with weights; pass sample_weight (all 1 for none)."
            )
        chunks = parts_of(given).map(read_chunk, model.response.read)
        are_categories = [column.is_categorical for column in model.columns]
        survey = survey_of(chunks, are_categories, model.response.has_labels)
        for column in survey.columns:
            column.marked = True  # the model has settled what they hold
        return self._job_of(chunks, self._encoding(survey, model), given)

    def _job_of(self, chunks: Parts, encoding: Encoding, given: Given) -> Job:
        settings = replace(self._settings(encoding), has_groups=given.groups is not None)
        return Job(chunks.map(Encoded.of, encoding), encoding, settings, self.n_jobs)

    def _encoding(self, survey: Survey, like: Model | None = None) -> Encoding:
        class_weight = getattr(self, "class_weight", None)
        response = like.response if like else self._response()
        encoding = Encoding.of(survey, response, self._weight_type(survey), class_weight)
        encoding = encoding if like is None else encoding.like(like)
        columns = with_cycles(self.periodic_features, encoding.columns)
        if like is not None:  # which has settled the special values
            return replace(encoding, columns=columns)
        columns, unsettled = options.with_special_values(self.special_values, columns)
        return replace(encoding, columns=columns, unsettled=unsettled)

    def _weight_type(self, survey: Survey) -> str:
        return self.weight_type

    def _settings(self, encoding: Encoding) -> Settings:
        columns = encoding.columns
        loss = self._loss(encoding.response)
        minspan, endspan = (None if s == "auto" else int(s) for s in (self.minspan, self.endspan))
        degree, groups = options.interaction_limits(self.interaction_cst, self.max_degree, columns)
        signs = options.directions_of(self.monotonic_cst, columns)
        bends = options.bends_of(self.convex_cst, columns)
        constraints = (*starmap(Monotone, signs.items()), *starmap(Convex, bends.items()))
        linear = options.numeric_positions(self.linear_features, columns, "linear_features")
        steps = self.step_features
        if isinstance(steps, str) and steps == "auto":
            is_shaped = self.smooth or self.hinge_types is not None
            steps = "all" if self._steps_by_default and not is_shaped else None
        rules = Rules(
            degree,
            Spans(minspan, endspan, self.alpha, len(columns)),
            options.kept_apart(groups, constraints, columns),
            tuple(self.hinge_types or [HingeFunction]),
            self._is_valid_interaction if self._overrides("_is_valid_interaction") else None,
            stepped=options.stepped_inputs(steps, columns, linear, frozenset(bends)),
        )
        kept = options.listed_terms(self.keep_terms, columns, "keep_terms", rules.custom_types)
        if not hasattr(self, "shrinkage") and any(tabled_input(term) is not None for term in kept):
            raise ValueError("keep_terms can hold a table only in MARS and MARSClassifier.")
        return Settings(
            loss,
            rules,
            self.max_terms,
            self.penalty,
            self.threshold,
            options.knot_rule(self.knots, columns, linear),
            linear,
            constraints,
            extrapolation=self.extrapolation,
            smooth=self.smooth,
            split_hook=self._call_split_hook if self._overrides("_find_best_split") else None,
            criterion=None if self.criterion == "auto" else cast(Rule, self.criterion),
            kept=kept,
            kept_features=options.kept_inputs(self.keep_features, columns),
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


def training_job(estimator: BaseMARS, given: Given) -> Job:
    """How the estimator would read these rows, and what it would be asked to do with them."""
    return estimator._job(given)
