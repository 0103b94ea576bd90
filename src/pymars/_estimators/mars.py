"""Friedman's MARS, for regression and for classification."""

import copy
import inspect
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

import pandas as pd
from sklearn.base import is_classifier

from pymars._addresses import public
from pymars._estimators import options
from pymars._estimators.base import BaseMARS
from pymars._estimators.job import Job
from pymars._estimators.options import DEFAULT_POWER, DEFAULT_QUANTILE
from pymars._estimators.tasks import Classifier, Regressor
from pymars._glm.losses.custom import CustomLoss
from pymars._mars.friedman import fit_friedman
from pymars._mars.settings import Settings
from pymars._model import selection
from pymars._model.encoding import Encoding
from pymars._model.model import Model
from pymars._model.records import Subset
from pymars._model.terms import Names
from pymars._numeric.criterion import Penalty


class _Pruned(BaseMARS):
    pruning: str
    refine: bool
    shrinkage: bool | str

    @property
    def pruning_history_(self) -> pd.DataFrame:
        """A row for each size, from the largest down: the term just dropped, RSS and GCV.

        Where terms were also exchanged, all that left are listed, and then those that came back.
        """
        path = self._model.path
        assert path is not None
        names = Names(self._model.columns, path.pool)
        subsets = path.subsets[::-1]

        def listed(some: Subset, others: Subset) -> str:
            missing = (m for m in some.selected if m not in others.selected)
            return ", ".join(names.term(path.pool[m]) for m in missing)

        changes = [
            " for ".join(filter(None, [listed(larger, smaller), listed(smaller, larger)]))
            for larger, smaller in pairwise(subsets)
        ]
        return pd.DataFrame(
            {
                "term": ["", *changes],
                "n_terms": [len(subset.members) for subset in subsets],
                "rss": [subset.selection.loss for subset in subsets],
                "gcv": [subset.selection.gcv for subset in subsets],
            }
        ).rename_axis("step")

    def prune(self, penalty: Penalty | None = None, n_terms: int | None = None) -> Self:
        """A new fitted estimator of another size, with no data and no new search.

        Parameters
        ----------
        penalty : float or callable, optional
            Choose the size by GCV at this penalty. The result equals a new fit with it.
        n_terms : int, optional
            Keep this many terms, the intercept included.
        """
        if n_terms is not None and penalty is not None:
            raise ValueError("Give prune either penalty or n_terms, since each sets the size.")
        pruned = copy.copy(self)
        if penalty is not None:
            options.check_options({"penalty": penalty})
            pruned.penalty, pruned.pruning = penalty, "backward"
        pruned._adopt(selection.prune_as_asked(self._model, penalty, n_terms))
        return pruned

    def _plain_copy(self) -> Self:
        return copy.copy(self)

    def _settings(self, encoding: Encoding) -> Settings:
        settings = super()._settings(encoding)
        shrinkage = options.what_is_shrunk(self.shrinkage, settings.loss)
        return replace(settings, refine=self.refine, shrinkage=shrinkage)

    def _fit_job(self, job: Job) -> Model:
        with job.dataset() as data:
            return fit_friedman(data, job.settings, keep_all=self.pruning == "none")


@public("pymars")
class MARS(_Pruned, Regressor):
    """Multivariate adaptive regression splines (Friedman, 1991).

    A forward pass adds products of hinges, one pair at a time, and a backward pass keeps the subset
    with the least generalised cross-validation error (GCV).

    Parameters
    ----------
    max_terms : int, default=30
        The most terms that the forward pass builds, the intercept included.
    max_degree : int, default=1
        The most inputs in one term; 1 gives an additive model.
    penalty : float or callable, default=3.0
        GCV's charge `d` for each term after the intercept, or `(M, n_interactions) -> d`. Larger
        prunes more. R earth's penalty is twice this one.
    minspan, endspan : int or "auto", default="auto"
        The least rows between candidate knots, and the rows kept free of knots at each end. The
        automatic end span is tripled in interactions. Knots that you supply are not thinned.
    alpha : float, default=0.05
        The level of Friedman's formulas for the automatic spans.
    standardize : bool, default=True
        Either value gives the same model, since scaling columns could change only rounding.
    smooth : bool, default=False
        Round each hinge into a cubic, for a continuous first derivative, and refit.
    verbose : bool or int, default=False
        Show a progress bar; at 2, also a line for each step.
    threshold : float, default=1e-5
        Stop when the best step would add less than this to R². 0 turns early stopping off.
    knots : "auto", "all", int, callable or dict, default="auto"
        "auto" scores a thinned grid, then the allowed values near the winner.
        "all" scores every value that the spans allow. A count takes that many quantiles. A function
        gets a column's sorted values and returns its knots. In `{column: knots}`, other columns
        stay automatic.
    interaction_cst : "pairwise", "no_interactions" or list of lists of columns, optional
        A term's inputs must lie in one group. The columns in no group form one more group.
    monotonic_cst : dict or list of {-1, 0, 1}, optional
        Hold the fit decreasing or increasing in these numbers, dates or ordered categories.
    linear_features : list of columns, optional
        Inputs that get no knots.
    hinge_types : list of classes, optional
        `HingeFunction` and subclasses of it, for the search to choose among.
    extrapolation : {"linear", "clip", "auto", "unbounded"}, default="linear"
        With "clip", inputs are held to their training range at prediction. "auto" follows a broad
        additive trend for ever, and any other outermost piece for its own length again. Products,
        and the whole sum under a log link, stay near their training range unless it is "unbounded".
    categorical_features : list of columns, or a mask, optional
        Columns of codes to read as categories. Text and categorical columns need no mention.
    weight_type : {"auto", "frequency", "relative"}, default="auto"
        Whether weights count repeated rows, or only their ratios matter. "auto" is "relative",
        except that the trials of `loss="binomial"` are counts.
    n_jobs : int, optional
        Threads. The default is every available core, or OMP_NUM_THREADS.
    loss : str or CustomLoss, default="squared_error"
        Or "absolute_error", "huber", "quantile", or, with a log link, "poisson",
        "negative_binomial", "gamma" and "tweedie"; or "binomial", for shares whose weights are
        their trials; or "cox", for a `y` with the columns `time`, `event` and optionally `start`.
    quantile : float or list of float, default=0.5
        The level of the quantile loss. A rising list gives a column of predictions for each, which
        share their terms and never cross.
    power : float, default=1.5
        The variance power of the Tweedie loss, at least 1.
    criterion : {"auto", "gcv", "aic", "bic"}, default="auto"
        What chooses the size. "auto" is GCV, with BIC's charge for each coefficient added for
        classes and log links. "aic" keeps the most terms. All of them charge `penalty` too.
    keep_terms : list of str, optional
        Terms, as `terms()` prints them, that the search starts from and never prunes or moves.
    periodic_features : dict, optional
        `{column: period}`, for effects that repeat. A period is a number, or for a date "day",
        "week" or "year" in its own time zone, or a list of them. A date keeps its trend too.
    step_features : "auto", "all", None or list of columns, default="auto"
        Numbers and dates on which a step, such as `[age >= 21]`, is searched for beside the hinges.
        "auto" is all of them in a tuned model that is not smooth, and none otherwise.
    special_values : "auto", None or dict, default="auto"
        `{column: values}`, for codes such as -999. Each gets its own effect, and takes no part in
        the column's curve, range or constraints. "auto" finds repeated values far from the rest.
    keep_features : list of columns, optional
        Inputs to adjust for. Each enters as a line, or with all its levels but the first, and is
        never shrunk or pruned. The search may still add bends.
    convex_cst : dict or list of {-1, 0, 1}, optional
        Hold the fit concave or convex in these numbers or dates, on the link scale.
    pruning : {"backward", "none"}, default="backward"
        With "none", every term of the forward pass is kept.
    refine : bool, default=False
        After pruning, move, merge, exchange and drop knots and terms until no move helps.
    shrinkage : "auto" or bool, default="auto"
        Shrink coefficients by penalties that the data choose, so that weak effects can stay, and
        let a category enter as a table of shrunken values. "auto" does so under a likelihood, and
        under squared error only for categories of over 12 levels.
    """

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


@public("pymars")
class MARSClassifier(_Pruned, Classifier):
    """MARS for two or more classes, searched and pruned under the log loss.

    Two classes get a logistic model, and more a multinomial one over one shared set of terms. The
    options are those of `MARS`, without `loss`, `quantile` and `power`, and two more.

    Parameters
    ----------
    class_weight : dict or "balanced", optional
        Multiplies the weight of each class's rows. The sample size does not change.
    ordinal : bool, default=False
        Fit proportional odds: one equation, and a cut between each two classes. `y` must be numbers
        or an ordered categorical.
    """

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
        class_weight: Any = None,
        ordinal: bool = False,
        pruning: str = "backward",
        refine: bool = False,
        shrinkage: bool | str = "auto",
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
        self.class_weight = class_weight
        self.ordinal = ordinal
        self.pruning = pruning
        self.refine = refine
        self.shrinkage = shrinkage


def plain_copy(estimator: BaseMARS) -> BaseMARS:
    """Friedman's estimator, with the options that it shares with another."""
    kind = MARSClassifier if is_classifier(estimator) else MARS
    names = (name for name in inspect.signature(kind).parameters if hasattr(estimator, name))
    return kind(**{name: getattr(estimator, name) for name in names})
