"""Check the estimators' options, and resolve those that refer to columns."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from pymars._data.columns import Column, position_of, positions_of
from pymars._data.cycles import CALENDAR, Cycle, is_known_zone
from pymars._glm.constraints import Constraint, unlimited_inputs
from pymars._glm.losses import LOSSES
from pymars._glm.losses.base import Likelihood, Loss
from pymars._glm.losses.custom import UserLoss
from pymars._glm.losses.robust import Quantiles
from pymars._mars.search.knots import KnotRule
from pymars._model.parsing import TermReader
from pymars._model.terms import Terms
from pymars._numeric.kernels.terms import MAX_SPECIALS
from pymars.basis import HingeFunction
from pymars.losses import CustomLoss

Check = tuple[Callable[[Any], bool], str]  # a test, and what it wants in words

DEFAULT_QUANTILE, DEFAULT_POWER = 0.5, 1.5
Groups = tuple[frozenset[int], ...] | None


def _whole(least: int) -> Check:
    return (
        lambda v: isinstance(v, Integral) and not isinstance(v, bool) and int(v) >= least,
        f"a whole number of at least {least}",
    )


def _number(test: Callable[[float], bool], words: str) -> Check:
    return (
        lambda v: isinstance(v, Real) and math.isfinite(v) and test(float(v)),
        f"a number {words}",
    )


def _one_of(*choices: str) -> Check:
    return (lambda v: isinstance(v, str) and v in choices, " or ".join(map(repr, choices)))


def _any_of(*checks: Check) -> Check:
    return (lambda v: any(test(v) for test, _ in checks), ", or ".join(w for _, w in checks))


_FLAG: Check = (lambda v: isinstance(v, bool | np.bool_), "True or False")
_FUNCTION: Check = (callable, "a function")
_NONE: Check = (lambda v: v is None, "None")
_LIST: Check = (lambda v: isinstance(v, Iterable) and not isinstance(v, str), "a list of columns")
_AT_LEAST_0 = _number(lambda v: v >= 0, "of at least 0")
_SHARE = _number(lambda v: 0 < v < 1, "between 0 and 1")


def _are_levels(levels: Any) -> bool:
    is_list = isinstance(levels, list | tuple) or (
        isinstance(levels, np.ndarray) and levels.ndim == 1
    )
    return is_list and all(map(_SHARE[0], levels)) and sorted(set(levels)) == list(levels) != []


_CHECKS: dict[str, Check] = {
    "max_terms": _whole(1),
    "max_degree": _whole(1),
    "penalty": _any_of(_AT_LEAST_0, _FUNCTION),
    "minspan": _any_of(_one_of("auto"), _whole(1)),
    "endspan": _any_of(_one_of("auto"), _whole(0)),
    "alpha": _SHARE,
    "standardize": _FLAG,
    "smooth": _FLAG,
    "refine": _FLAG,
    "ordinal": _FLAG,
    "shrinkage": _any_of(_one_of("auto"), _FLAG),
    "step_features": _any_of(_one_of("auto", "all"), _NONE, _LIST),
    "special_values": _any_of(_one_of("auto"), _NONE, (lambda v: isinstance(v, Mapping), "a dict")),
    "selection": _one_of("best", "one_se"),
    "verbose": _any_of(_FLAG, _whole(0)),
    "threshold": _number(lambda v: 0 <= v < 1, "from 0 to below 1"),
    "knots": _any_of(
        _one_of("auto", "all"), _whole(1), _FUNCTION, (lambda v: isinstance(v, Mapping), "a dict")
    ),
    "criterion": _one_of("auto", "gcv", "aic", "bic"),
    "pruning": _one_of("backward", "none"),
    "hinge_types": (
        lambda v: (
            v is None
            or (isinstance(v, list | tuple) and len(v) > 0 and all(map(_is_hinge_type, v)))
        ),
        "None, or a list of HingeFunction and its subclasses",
    ),
    "extrapolation": _one_of("linear", "clip", "auto", "unbounded"),
    "weight_type": _one_of("auto", "frequency", "relative"),
    "n_jobs": (lambda v: v is None or (isinstance(v, Integral) and v != 0), "None, or not 0"),
    "loss": _any_of(_one_of(*LOSSES), (lambda v: isinstance(v, CustomLoss), "a CustomLoss")),
    "quantile": _any_of(_SHARE, (_are_levels, "a rising list of them")),
    "power": _number(lambda v: v >= 1, "of at least 1"),
    "regularization": _any_of(_one_of("auto"), _AT_LEAST_0),
    "l1_ratio": _number(lambda v: 0 <= v <= 1, "from 0 to 1"),
    "n_boosters": _whole(1),
    "learning_rate": _number(lambda v: 0 < v <= 1, "above 0 and at most 1"),
    "early_stopping": _FLAG,
    "validation_fraction": _SHARE,
    "n_iter_no_change": _whole(1),
}


def _is_hinge_type(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, HingeFunction)


def check_options(options: Mapping[str, Any]) -> None:
    """Raise a ValueError that names the first option whose value cannot work."""
    for name, value in options.items():
        if name in _CHECKS and not _CHECKS[name][0](value):
            raise ValueError(f"{name} must be {_CHECKS[name][1]}; got {value!r}.")


def regression_loss(loss: str | CustomLoss, quantile: Any, power: float) -> Loss:
    quantile = tuple(map(float, quantile)) if np.ndim(quantile) else quantile
    given = {"quantile": (quantile, DEFAULT_QUANTILE), "power": (power, DEFAULT_POWER)}
    for family in LOSSES.values():
        value, default = given.get(family.option or "", (None, None))
        if value != default and loss != family.name:
            raise ValueError(
                f"{family.option}={value} applies only with loss={family.name!r}; "
                f"got loss={loss!r}."
            )
    if isinstance(loss, CustomLoss):
        return UserLoss(loss)
    if isinstance(quantile, tuple):
        return Quantiles(quantile)
    family = LOSSES[loss]
    return family(*([given[family.option][0]] if family.option else []))


def numeric_positions(references: Any, columns: Sequence[Column], option: str) -> frozenset[int]:
    positions = positions_of(references, [column.name for column in columns], option)
    for position in positions:
        if columns[position].only_repeats:
            raise ValueError(
                f"Column {columns[position].name!r} is in both periodic_features and {option}."
            )
        if columns[position].is_categorical:
            raise ValueError(
                f"{option} applies to numbers and dates, but column {columns[position].name!r} is "
                "categorical; convert it to numbers, or leave it out."
            )
    return positions


def what_is_shrunk(shrinkage: bool | str, loss: Loss) -> Literal["none", "levels", "all"]:
    is_likelihood = isinstance(loss, Likelihood)
    if isinstance(shrinkage, str):
        return "all" if is_likelihood else "levels" if loss.is_quadratic else "none"
    if shrinkage and not (is_likelihood or loss.is_quadratic):
        raise ValueError(
            f"shrinkage=True needs a likelihood to choose its penalties by, and loss={loss.name!r} "
            "is not one."
        )
    return "all" if shrinkage else "none"


def stepped_inputs(
    steps: Any, columns: Sequence[Column], linear: frozenset[int], convex: frozenset[int]
) -> frozenset[int]:
    """Given `step_features` as "all", None or a list."""
    if isinstance(steps, str):
        plain = (j for j, c in enumerate(columns) if c.kind in ("number", "date") and not c.cycles)
        return frozenset(plain) - linear - convex
    positions = numeric_positions(steps, columns, "step_features")
    for others, option in ((linear, "linear_features"), (convex, "convex_cst")):
        if both := sorted(positions & others):
            raise ValueError(
                f"Column {columns[both[0]].name!r} is in both step_features and {option}."
            )
    return positions


def with_special_values(
    given: Any, columns: tuple[Column, ...]
) -> tuple[tuple[Column, ...], frozenset[int]]:
    """The columns with the values that the user named, and the positions of any left to find."""
    are_amounts = [c.kind == "number" and not (c.timed or c.cycles) for c in columns]
    if not isinstance(given, Mapping):
        return columns, frozenset(
            j for j, is_amount in enumerate(are_amounts) if given and is_amount
        )
    result, names = list(columns), [column.name for column in columns]
    for reference, values in given.items():
        j = position_of(reference, names, "special_values")
        listed = list(values) if isinstance(values, Iterable) else [values]
        if columns[j].kind != "number" or columns[j].timed:
            raise ValueError(
                f"special_values applies to numbers, and column {names[j]!r} is not one."
            )
        if not (all(map(_number(lambda _: True, "")[0], listed)) and len(listed) <= MAX_SPECIALS):
            raise ValueError(
                f"special_values for {names[j]!r} must be at most {MAX_SPECIALS} finite numbers; "
                f"got {values!r}."
            )
        result[j] = replace(columns[j], specials=tuple(sorted(set(map(float, listed)))))
    return tuple(result), frozenset()


def knot_rule(knots: Any, columns: Sequence[Column], linear: frozenset[int]) -> KnotRule:
    if not isinstance(knots, Mapping):
        return int(knots) if isinstance(knots, Integral) else knots
    names = [column.name for column in columns]
    for position in numeric_positions(list(knots), columns, "knots") & linear:
        raise ValueError(f"Column {names[position]!r} is in both knots and linear_features.")
    return {position_of(reference, names, "knots"): places for reference, places in knots.items()}


def interaction_limits(
    cst: Any, max_degree: int, columns: Sequence[Column]
) -> tuple[int, tuple[frozenset[int], ...] | None]:
    """The highest degree, and any groups.

    As in scikit-learn's histogram boosting, the columns in no group form one more group.
    """
    everything = range(len(columns))
    names = [column.name for column in columns]
    if cst is None:
        return max_degree, None
    if isinstance(cst, str) and cst in ("no_interactions", "pairwise"):
        return min(max_degree, 2 if cst == "pairwise" else 1), None
    if isinstance(cst, str) or not isinstance(cst, Iterable):
        raise ValueError(
            "interaction_cst must be 'pairwise', 'no_interactions' or a list of groups of columns; "
            f"got {cst!r}."
        )
    groups = [positions_of(group, names, "Each group in interaction_cst") for group in cst]
    return max_degree, (*groups, frozenset(everything).difference(*groups))


def _signs(cst: Any, columns: Sequence[Column], option: str) -> dict[int, int]:
    names = [column.name for column in columns]
    if cst is None:
        return {}
    if isinstance(cst, Mapping):
        signs = {position_of(key, names, option): sign for key, sign in cst.items()}
    elif np.shape(cst) == (len(columns),):
        signs = dict(enumerate(cst))
    else:
        raise ValueError(f"{option} must be a dict, or have {len(columns)} entries, one a column.")
    for position, sign in signs.items():
        if sign not in (-1, 0, 1):
            raise ValueError(f"{option} must be -1, 0 or 1; got {sign!r} for {names[position]!r}.")
    return {position: int(sign) for position, sign in signs.items() if sign}


def directions_of(monotonic_cst: Any, columns: Sequence[Column]) -> dict[int, int]:
    """The inputs that are held monotone, and which way."""
    signs = _signs(monotonic_cst, columns, "monotonic_cst")
    if unordered := [columns[j].name for j in signs if columns[j].kind == "category"]:
        raise ValueError(
            "monotonic_cst applies to numbers, dates and ordered categories, but column "
            f"{unordered[0]!r} is categorical with no order; give it one, or leave it out."
        )
    return signs


def bends_of(convex_cst: Any, columns: Sequence[Column]) -> dict[int, int]:
    """The inputs that are held convex or concave, and which."""
    signs = _signs(convex_cst, columns, "convex_cst")
    numeric_positions(list(signs), columns, "convex_cst")
    return signs


def kept_inputs(references: Any, columns: Sequence[Column]) -> frozenset[int]:
    positions = positions_of(references, [column.name for column in columns], "keep_features")
    if repeating := [columns[j].name for j in sorted(positions) if columns[j].only_repeats]:
        raise ValueError(f"Column {repeating[0]!r} is in both periodic_features and keep_features.")
    return positions


def as_list(texts: Any, parameter: str) -> list[Any]:
    if isinstance(texts, Mapping) or not isinstance(texts, Iterable):
        raise ValueError(f"{parameter} must be a list; got {texts!r}.")
    return [texts] if isinstance(texts, str) else list(texts)


def listed_terms(
    texts: Any, columns: Sequence[Column], parameter: str, custom: Sequence[type]
) -> Terms:
    """Each term once, without the intercept, which every model has."""
    if texts is None:
        return ()
    terms = map(TermReader(columns, parameter, custom), as_list(texts, parameter))
    return tuple(term for term in dict.fromkeys(terms) if term.degree)


def with_cycles(periods: Any, columns: tuple[Column, ...]) -> tuple[Column, ...]:
    if periods is None:
        return columns
    if not isinstance(periods, Mapping):
        raise ValueError(f"periodic_features must be a dict, {{column: period}}; got {periods!r}.")
    names = [column.name for column in columns]
    result = list(columns)
    for reference, given in periods.items():
        j = position_of(reference, names, "periodic_features")
        listed = given if isinstance(given, list | tuple) and given else [given]
        cycles = {_cycle(period, columns[j]) for period in listed}
        result[j] = replace(
            columns[j], cycles=tuple(sorted(cycles, key=lambda c: (c.period, c.name)))
        )
    return tuple(result)


def kept_apart(
    groups: Groups, constraints: Sequence[Constraint], columns: Sequence[Column]
) -> Groups:
    """Interaction groups without the pairs of inputs in whose products a constraint cannot hold.

    It is checked at corners, and a peak has none. It also needs the other input clipped, and an
    input that is clipped is neither convex nor concave.
    """
    repeating = {j for j, column in enumerate(columns) if column.cycles}
    shaped = {constraint.variable for constraint in constraints}
    for constraint in constraints:
        if constraint.variable in repeating:
            name, option = columns[constraint.variable].name, constraint.option
            raise ValueError(f"Column {name!r} is in both periodic_features and {option}.")
    free = sorted(unlimited_inputs(constraints))
    for sides in [(repeating, shaped), *(({j}, shaped - {j}) for j in free)]:
        if all(sides):
            whole = groups or (frozenset(range(len(columns))),)
            parts = dict.fromkeys(group - side for group in whole for side in sides)
            groups = tuple(one for one in parts if not any(one < other for other in parts))
    return groups


def _cycle(period: Any, column: Column) -> Cycle:
    name = column.name
    if column.kind not in ("number", "date"):
        raise ValueError(
            f"periodic_features applies to numbers and dates, and column {name!r} is neither. "
            "Convert it to one of those."
        )
    if isinstance(period, Real) and not isinstance(period, bool) and 0 < float(period) < math.inf:
        return Cycle("", float(period))
    words = {"date": list(CALENDAR), "duration": ["day"]}.get(column.content, [])
    if not (isinstance(period, str) and period in words):
        wanted = " or ".join(["a number above 0", *map(repr, words)])
        raise ValueError(f"periodic_features for {name!r} must be {wanted}; got {period!r}.")
    if column.zone and not is_known_zone(column.zone):
        raise ValueError(
            f"The cycles of {name!r} need a time zone with a name, not {column.zone}. Convert it "
            "with tz_convert, as to 'Europe/Paris'."
        )
    return Cycle(period, CALENDAR[period], column.zone or None)  # type: ignore[arg-type]
