"""What a summary says about a model."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from pymars._data.columns import Column, quoted
from pymars._data.levels import Level
from pymars._inspection import tables
from pymars._inspection.layout import Section, Summary
from pymars._inspection.parts import UNPURIFIED, variance_shares
from pymars._model.curves import Peak
from pymars._model.equation import Bound
from pymars._model.factors import CubicHinge, Curve, Factor, LevelSet
from pymars._model.jumps import LevelTable
from pymars._model.links import IDENTITY, LOG, LOGIT, ORDERED
from pymars._model.model import Model
from pymars._model.records import Table
from pymars._model.terms import BasisFunction, Names, unguarded
from pymars._numeric.arrays import Floats

_MAX_TERMS = 60  # a longer equation is cut down to _MAX_ROWS
_MAX_ROWS = 20
_MAX_GROUPS = 4
_RULES = {"gcv": "GCV", "gcv+bic": "GCV", "aic": "AIC", "bic": "BIC"}
_SHRUNKEN = "; pessimistic, as it charges shrunken terms in full"
_NOTATION = {
    CubicHinge: "smooth(z; a, b) is max(0, z), rounded by a cubic between a and b.",
    Peak: "peak(z; c +/- w) falls as a cosine from 1 at c to 0 at w away, round the cycle.",
    LevelTable: "table(z) is a shrunken value for each level, or 0 for a new one; see segments(z).",
}
_WEIGHTS = {
    "frequency": "frequency (each counts repeated rows)",
    "relative": "relative (only their ratios matter)",
}
_MILESTONES = 0.5, 0.8, 0.9, 0.95, 0.99, 1.0
# Tuning compares deviances, which for these losses are not what `evaluate` calls the loss.
_HALF_DEVIANCES = {"log_loss": "log loss", "quantile": "pinball loss", "custom": "loss"}


def summarise(model: Model, estimator: str) -> Summary:
    """`estimator` is the name of the class that fitted the model."""
    equation = _equation(model)
    sections = [Section("", list(_facts(model)), "<<"), equation]
    if model.used:
        sections.append(_importances(model))
        sections += [_frontier_section(model, model.frontier)] if model.frontier else []
        sections.append(_anova(model))
    if model.tuning is not None and model.tuning.stability:
        sections.append(_stability(model.tuning.stability))
    loss, null = model.quality.loss, model.training.null.loss
    figures = {
        "n_basis": len(model.terms),
        "gcv_score": model.quality.gcv,
        "train_mse": loss / model.training.n_samples,
        "train_r2": 1 - loss / null if null else 1.0,
        "basis_functions": list(model.terms),
        "feature_importances": variance_shares(model),
    }
    title = f"{estimator} model of {', '.join(model.response.names)}"
    return Summary(title, tuple(sections), figures, equation.text())


def training_metrics(model: Model) -> dict[str, float]:
    """Those of `evaluate`'s that follow from what the model remembers of its fit."""
    response, loss, null = model.response, model.quality.loss, model.training.null.loss
    if len(response.names) > 1 or not null > 0:
        return {}
    explained, mean = 1 - loss / null, loss / model.training.n_samples
    if response.loss == "squared_error":
        return {"loss": mean, "explained": explained, "rmse": math.sqrt(mean), "r2": explained}
    if response.link in (IDENTITY, ORDERED):  # whose fit had a loss of another width
        return {}
    return {"loss": mean / (2 if response.classes else 1), "explained": explained}


def link_scale(model: Model, output: int | None = None) -> str:
    """What the terms add up to, such as `log(claims)`, for one output or for them all."""
    link, names = model.response.link, model.output_names
    if output is not None or len(names) == 1:
        return link.label(model.response.output_label(output or 0))
    return link.label(", ".join(names) if link == LOGIT else None)


def _facts(model: Model) -> Iterator[tuple[str, str]]:
    response, training = model.response, model.training
    yield from response.facts()
    if response.needs_offset:
        yield "Offset", "added on the link scale, and needed to predict"
    yield "Rows", f"{training.n_rows:,}"
    if training.weight_type != "none":
        size = f"{training.n_samples:,.10g}"
        yield "Weights", f"{_WEIGHTS[training.weight_type]}, so the sample size is {size}"
    if training.has_groups and not model.frontier:
        effect = 1 + model.quality.relief.clustering
        yield "Groups", f"the criterion counts {effect:.3g} rows as one (the design effect)"
    yield "Inputs", f"{len(model.used)} used of {len(model.columns)}"
    yield "Terms", _size(model)
    yield "Stopped", training.stop_reason
    if not model.quality.converged:
        yield "Warning", "the coefficients did not converge"
    if model.tuning is not None:
        yield "Tuned", ", ".join(f"{k}={v:.4g}" for k, v in model.tuning.chosen.items())
    if model.frontier:
        yield from _frontier_facts(model, model.frontier)
    if model.path and model.path.n_fixed > 1:
        kept = map(Names(model.columns, model.terms).term, model.terms[1 : model.path.n_fixed])
        yield "Kept", f"{'; '.join(kept)} (never pruned)"
    yield from training.edits
    yield from _constraints(model)
    yield from _codes_and_tables(model)
    yield from _fit(model)


def _constraints(model: Model) -> Iterator[tuple[str, str]]:
    def listed(inputs: Iterable[int]) -> str:
        return ", ".join(quoted(model.columns[j].name) for j in inputs)

    held = [j for j in model.used if np.isfinite(model.columns[j].limits).any()]
    shapes, linear, groups = model.training.constraints
    for shape, shaped in shapes.items():
        yield shape.capitalize(), f"{listed(shaped)} (a constraint)"
    for label, inputs, meaning in (
        ("Linear", linear, "given no knots"),
        ("Clipped", [j for j in held if not model.columns[j].reach], "held to the training range"),
        ("Limited", [j for j in held if model.columns[j].reach], "followed a little past the data"),
    ):
        if inputs:
            yield label, f"{listed(inputs)} ({meaning})"
    if model.bound:
        yield "Bounded", _bound_note(model, model.bound)
    for j, column in enumerate(model.columns):
        if column.cycles:
            zone = next((f", in {cycle.zone}" for cycle in column.cycles if cycle.zone), "")
            yield (
                "Cycles",
                f"{listed([j])}: {', '.join(cycle.words for cycle in column.cycles)}{zone}",
            )
    if groups:
        shown = "; ".join(map(listed, groups[:_MAX_GROUPS]))
        more = f"; and {len(groups) - _MAX_GROUPS} more" if len(groups) > _MAX_GROUPS else ""
        yield "Interactions", f"only within {shown}{more}"


def _codes_and_tables(model: Model) -> Iterator[tuple[str, str]]:
    for column in (model.columns[j] for j in model.used):
        if column.specials:
            codes = ", ".join(f"{code:.15g}" for code in column.specials)
            yield "Special values", f"{quoted(column.name)}: {codes} (codes, and not amounts)"
    for table in (f for term in model.terms for f in term.hinges if isinstance(f, LevelTable)):
        column = model.columns[table.variable]
        n_levels = sum(level is not None or bool(column.has_gaps) for level in table.levels)
        yield (
            "Table",
            f"{quoted(column.name)}: {n_levels:,} levels, spread {table.spread:.3g}, "
            f"{1 + table.freedom:,.1f} effective degrees of freedom",
        )


def _size(model: Model) -> str:
    degree = max(term.degree for term in model.terms)
    detail = f"with the intercept; highest degree {degree}"
    if model.stages:
        return f"{len(model.terms)} from {len(model.stages) - 1} boosting rounds, {detail}"
    if model.frontier or model.training.edits:
        return f"{len(model.terms)}, {detail}"
    grown = sum(len(step.terms) for step in model.training.steps)
    grown += len(model.path.weak) if model.path else 0
    return f"{len(model.terms)} kept of {grown}, {detail}"


def _fit(model: Model) -> Iterator[tuple[str, str]]:
    quality, null, loss = model.quality, model.training.null, model.response.loss
    gcv = (
        f"{quality.gcv:.6g}" if quality.gcv < math.inf else "infinite: too many terms for the rows"
    )
    is_shrunken = bool(model.stages or model.tuning)
    rule, caveat = _RULES[model.training.criterion.rule], _SHRUNKEN * is_shrunken
    yield rule, f"{gcv} (penalty {quality.penalty:g}{caveat})"
    if loss == "negative_binomial":
        yield (
            "Dispersion",
            f"{', '.join(f'{a:.4g}' for a in quality.shape)} (a, in variance = mean + a mean^2)",
        )
    elif (
        model.response.link == LOG
        and loss != "cox"
        and (spare := model.training.n_samples - len(model.terms)) > 0
    ):
        yield "Dispersion", f"{quality.dispersion * model.training.n_samples / spare:.4g}"
    if loss == "custom":
        # Its zero is arbitrary, so a share of it would mean nothing. The engine doubles it.
        mean, constant = (q.loss / (2 * model.training.n_samples) for q in (quality, null))
        yield "Mean loss", f"{mean:.6g} (the best constant has {constant:.6g})"
        return
    if null.loss <= 0:
        return
    explained = f"{1 - quality.loss / null.loss:.4f} on the training rows"
    if quality.gcv < math.inf and 0 < null.gcv < math.inf and not is_shrunken:
        label = "generalised (GR2)" if (loss, rule) == ("squared_error", "GCV") else f"by {rule}"
        explained += f", {1 - quality.gcv / null.gcv:.4f} {label}"
    if len(model.response.names) > 1:
        explained += ", pooled over the responses"
    if loss == "squared_error":
        yield "R2", explained
    elif model.response.link in (IDENTITY, ORDERED):
        yield "Loss explained", f"{explained} (against a constant, at the same loss width)"
    else:
        yield "Deviance explained", explained


def _equation(model: Model) -> Section:
    names = Names(model.columns, model.terms)
    shown = _shown_terms(model)
    notes = []
    if len(shown) < len(model.terms):
        notes.append(
            f"These are the {len(shown)} of {len(model.terms)} terms that add most on average; "
            "terms() lists them all."
        )
    kinds = {type(factor) for term in model.terms for factor in term.hinges}
    notes += [note for kind, note in _NOTATION.items() if kind in kinds]
    if model.response.levels:
        notes.append("Outwards from the middle one, each quantile stops at its neighbour.")
    if any(model.columns[j].kind == "date" for j in model.used):
        notes.append("Differences of dates are in days.")
    notes += _gap_notes(model, names)

    plain = {BasisFunction(unguarded(model.terms[m])): model.coefficients[m] for m in shown}
    fitted = {term: c for term, c in plain.items() if term not in model.overrides}
    fixed = ((term, c) for term, c in plain.items() if term not in fitted)
    terms = [(c, names.term(term)) for term, c in (*partitioned(fitted, model.columns), *fixed)]
    if len(terms) != len(plain) or {names.term(term) for term in plain} != {t for _, t in terms}:
        notes.append("Overlapping sets of levels are shown added up; terms() has them as fitted.")
    offset = model.response.needs_offset
    if len(model.output_names) > 1:
        rows = [[*(f"{c:.6g}" for c in coefficients), term] for coefficients, term in terms]
        heading = f"Coefficients for each {link_scale(model)}{', before the offset' * offset}"
        align = ">" * len(model.output_names) + "<"
        return Section(heading, rows, align, [*model.output_names, "term"], " ".join(notes))
    rows = [[" ", f"{model.coefficients[0, 0]:.6g}", ""]]
    rows += [["-" if c < 0 else "+", f"{abs(c):.6g}", f"* {term}"] for (c,), term in terms[1:]]
    if len(shown) < len(model.terms):
        rows.append(["+", "...", ""])
    if offset:
        rows.append(["+", "offset", ""])
    return Section(f"{link_scale(model)} =", rows, "<><", note=" ".join(notes), is_code=True)


def _bound_note(model: Model, bound: Bound) -> str:
    inputs = ", ".join(quoted(model.columns[j].name) for j in model.held_inputs)
    is_whole = len(bound.members) == len(model.terms)
    held = "the sum of the terms" if is_whole else f"the sum of the terms in {inputs}"
    pairs = zip(bound.low, bound.high, strict=True)
    limits = ", ".join(f"[{low:.6g}, {high:.6g}]" for low, high in pairs)
    return f"{held} is held to {limits}, near its training range"


def _gap_notes(model: Model, names: Names) -> list[str]:
    """What the curves do in a gap, said once and not in every term."""
    factors = (f for term in model.terms for f in term.hinges if isinstance(f, Curve))
    fills = {f.variable: f.gap_fill for f in factors if model.columns[f.variable].needs_fill}
    filled = [f"{names.name(j)} {names.value(j, x)}" for j, x in fills.items() if x is not None]
    zero = [names.name(j) for j, x in fills.items() if x is None]
    notes = []
    if filled:
        kind = "missing or special" if any(model.columns[j].specials for j in fills) else "missing"
        notes.append(f"A {kind} value counts as the median: {', '.join(filled)}.")
    if zero:
        notes.append(f"A term is 0 where it lacks the value of {', '.join(zero)}.")
    return notes


def _shown_terms(model: Model) -> list[int]:
    """Positions of the terms to print, with those of one ANOVA function together."""
    members = list(range(1, len(model.terms)))
    if len(model.terms) > _MAX_TERMS:
        sizes = np.abs(model.effects.term_means) * np.abs(model.coefficients).max(axis=1)
        # A table's mean is near 0 however much it does.
        sizes[[LevelTable in map(type, term.hinges) for term in model.terms]] = np.inf
        members = sorted(members, key=lambda m: -sizes[m])[: _MAX_ROWS - 1]

    def place(m: int) -> tuple[object, ...]:
        term = model.terms[m]
        return term.degree, sorted(term.variables), sorted(term.get_knot_info())

    return [0, *sorted(members, key=place)]


def _importances(model: Model) -> Section:
    shares = tables.importances(model).query("subsets > 0")["share"]
    rows = [[name, f"{share:.1%}"] for name, share in shares.items()]
    note = "Shares of the variance of the effects. An interaction is split among its inputs."
    if model.piece_moments is None:
        note = "Shares of the rise in loss as terms are dropped, the cheapest first."
    return _cut("Importance", ["input", "share"], rows, note, "importances() has")


def _anova(model: Model) -> Section:
    rows = [
        [label, str(n_terms), f"{std:.4g}", f"{gcv:.6g}" if gcv < math.inf else "-"]
        for label, _, n_terms, std, gcv in tables.anova(model).itertuples()
    ]
    note = "Each function's standard deviation on the link scale, and GCV if it is dropped."
    note += "" if model.is_purified else f" {UNPURIFIED}"
    header = ["function", "terms", "std", "GCV without"]
    return _cut("ANOVA decomposition", header, rows, note, "anova() has")


def _stability(table: dict[str, list[object]]) -> Section:
    rows = [
        [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in zip(*table.values(), strict=True)
    ]
    return _cut("Stability across the folds", list(table), rows, "", "There are")


def _cut(heading: str, header: list[str], rows: list[list[str]], note: str, where: str) -> Section:
    """A table of names and numbers, shortened if it is long."""
    if len(rows) > _MAX_ROWS:
        note = f"{note} {where} {len(rows) - _MAX_ROWS} more.".strip()
    return Section(heading, rows[:_MAX_ROWS], "<".ljust(len(header), ">"), header, note)


def measure_name(model: Model) -> str:
    """What the frontier's figures are."""
    return "loss" if _half_deviance(model) is None else "deviance"


def gains(frontier: Table) -> dict[int, float]:
    """For each size, its share of the most by which any size lowers the constant's loss."""
    falls = frontier["mean_loss"][0] - np.array(frontier["mean_loss"])
    return dict(zip(frontier["n_terms"], (falls / (falls.max() or 1.0)).tolist(), strict=True))


def shortest_with(frontier: Table, share: float) -> int:
    return next((size for size, gain in gains(frontier).items() if gain >= share), 1)


def trade(frontier: Table, size: int) -> str:
    """Such as "12 terms keep 97% of the gain"."""
    return f"{size} terms keep {_percent(gains(frontier)[size])} of the gain"


def _frontier_facts(model: Model, frontier: Table) -> list[tuple[str, str]]:
    size = len(model.terms)
    row = frontier["n_terms"].index(size)
    loss, error = frontier["mean_loss"][row], frontier["std_error"][row]
    text = f"{loss:.4g}, with a standard error of {error:.2g} over the folds"
    if len(model.output_names) > 1 and not model.response.classes:
        text += " (pooled over the outputs)"
    elif half := _half_deviance(model):
        text += f" (twice the {half})"
    found = [(f"Held-out {measure_name(model)}", text)]
    if size > 1 and max(gains(frontier).values()) > 0:
        shorter = (shortest_with(frontier, share) for share in (0.95, 0.9, 0.8))
        shown = size if gains(frontier)[size] < 1 else next((n for n in shorter if n < size), size)
        found.append(("Size", trade(frontier, shown)))
    return found


def _frontier_section(model: Model, frontier: Table) -> Section:
    kept, shares = len(model.terms), gains(frontier)
    sizes = {1, kept, *(shortest_with(frontier, share) for share in _MILESTONES)}
    rows = [
        [
            f"{'kept: ' * (size == kept)}{size}",
            f"{loss:.4g}",
            f"{error:.2g}",
            _percent(shares[size]),
        ]
        for size, loss, error in zip(*frontier.values(), strict=True)
        if size in sizes
    ]
    note = "The gain is the fall in loss from the constant. prune(n_terms=) gives another size."
    header = ["terms", f"held-out {measure_name(model)}", "standard error", "gain kept"]
    return Section("Size against loss", rows, ">>>>", header, note)


def _half_deviance(model: Model) -> str | None:
    return _HALF_DEVIANCES.get(model.response.loss.partition(" ")[0])


def _percent(share: float) -> str:
    """Only the best size has 100%."""
    return f"{share if share == 1 else min(share, 0.99):.0%}"


def partitioned(
    terms: Mapping[BasisFunction, Floats], columns: Sequence[Column]
) -> Iterator[tuple[BasisFunction, Floats]]:
    """The same sum. Terms are taken together if they differ only in their first set of levels."""
    families: dict[tuple[BasisFunction, int], list[tuple[BasisFunction, Factor]]] = {}
    for term in terms:
        sets = [factor for factor in term.hinges if isinstance(factor, LevelSet)]
        first = min(sets, key=lambda factor: factor.variable, default=None)
        rest = BasisFunction([factor for factor in term.hinges if factor is not first])
        key = rest, -1 if first is None else first.variable
        families.setdefault(key, []).append((term, first or Factor()))
    for (_, j), family in families.items():
        holders: dict[tuple[BasisFunction, ...], list[Level]] = {}
        overlapping = columns[j].levels if len(family) > 1 else ()
        for level in overlapping:
            holding = (
                t for t, factor in family if isinstance(factor, LevelSet) and level in factor.levels
            )
            holders.setdefault(tuple(holding), []).append(level)
        if all(len(held_by) < 2 for held_by in holders):
            yield from ((term, terms[term]) for term, _ in family)
            continue
        model, replaced = family[0]
        holders.pop((), None)  # the levels that are in no set
        for (head, *others), levels in holders.items():
            cell = LevelSet(j, tuple(levels))
            factors = [cell if factor is replaced else factor for factor in model.hinges]
            yield BasisFunction(factors), sum((terms[term] for term in others), terms[head])
