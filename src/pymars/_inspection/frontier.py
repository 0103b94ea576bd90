"""What a tuned model gives up by being shorter."""

import numpy as np

from pymars._inspection.layout import Section
from pymars._model.model import Model
from pymars._model.records import Table

_MILESTONES = 0.5, 0.8, 0.9, 0.95, 0.99, 1.0
# Tuning compares deviances, which for these losses are not what `evaluate` calls the loss.
_HALF_DEVIANCES = {"log_loss": "log loss", "quantile": "pinball loss", "custom": "loss"}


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


def facts(model: Model, frontier: Table) -> list[tuple[str, str]]:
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


def section(model: Model, frontier: Table) -> Section:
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
