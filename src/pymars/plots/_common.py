"""What the plots share: their look, and the reading of their arguments."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pymars._estimators.fitted import FittedModel
from pymars._model.model import Model

# Okabe and Ito's colours, which stay distinct under colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED, GREY = PALETTE[0], PALETTE[1], "#777777"
PANEL = (5.6, 4.0)  # inches


def model_of(estimator: Any) -> Model:
    if not isinstance(estimator, FittedModel):
        raise TypeError(
            f"estimator must be a fitted PyMARS estimator; got {type(estimator).__name__}. For a "
            "pipeline, pass its last step and the transformed X."
        )
    return estimator._model


def output_position(model: Model, output: Any) -> int:
    """The output meant by a response's name or position, or by a class label. None is the first."""
    names = model.output_names
    if output is None:
        return 0
    if str(output) in names:
        return names.index(str(output))
    if (
        not model.response.classes
        and isinstance(output, Integral)
        and 0 <= int(output) < len(names)
    ):
        return int(output)
    raise ValueError(f"output must be one of {list(names)}; got {output!r}.")


def new_figure(size: tuple[float, float]) -> Figure:
    # pyplot picks a back end and keeps figures alive, so it loads only when one is wanted.
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def styled(ax: Axes | None) -> Axes:
    """The given axes, or new ones, with a light frame."""
    ax = new_figure(PANEL).add_subplot() if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelsize="small")
    return ax


def literal(text: str, limit: int = 48) -> str:
    """The user's text, cut to fit, and safe from being read as mathtext."""
    return (text if len(text) <= limit else f"{text[: limit - 1]}…").replace("$", r"\$")


def colour(position: int) -> str:
    return PALETTE[position % len(PALETTE)]


def line_style(position: int) -> dict[str, Any]:
    """A colour, and dashes once the colours are used up."""
    dashes = ("-", "--", ":")[position // len(PALETTE) % 3]
    return {"color": colour(position), "linestyle": dashes, "linewidth": 1.8}


def legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str], title: str = "") -> None:
    # Some versions of Matplotlib hide a label that starts with an underscore.
    texts = [literal(f" {label}" if label.startswith("_") else label, 32) for label in labels]
    ax.legend(
        handles,
        texts,
        title=literal(title),
        fontsize="x-small",
        title_fontsize="x-small",
        edgecolor="none",
    )


def remark(ax: Axes, text: str) -> None:
    """Say, in the middle of the axes, why there is little to see."""
    ax.text(0.5, 0.6, text, transform=ax.transAxes, ha="center", color=GREY, fontsize="small")
