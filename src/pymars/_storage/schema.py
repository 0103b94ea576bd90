"""Format version 2, which also describes version 1: what that lacks has a default.

These structs are a promise: every later release reads what they describe. They mirror the fitted
model's records without being them, so that those stay free to change.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

FORMAT = "pymars"
VERSION = 2

Estimator = Literal[
    "MARS", "MARSClassifier", "SparseMARS", "BoostedMARS", "MARSCV", "MARSClassifierCV"
]
Hook = Literal["fit", "_find_best_split", "_is_valid_interaction", "_settings"]

# A `float` is finite, since JSON has no other numbers.
NonFinite = Annotated[dict[Literal["float"], Literal["inf", "-inf", "nan"]], Meta(min_length=1)]
Real = float | NonFinite
Level = str | int | float | bool | NonFinite | None
Value = Any  # see `values`
Position = Annotated[int, Meta(ge=0)]
Count = Annotated[int, Meta(ge=1, le=2**53)]
AtLeast0 = Annotated[float, Meta(ge=0)]
Matrix = list[list[float]]


class Header(Struct):
    """What every version of the format starts with."""

    format: str = ""
    version: int = 0


class Record(Struct, forbid_unknown_fields=True):
    pass


class Column(Record):
    name: str
    kind: Literal["number", "boolean", "date", "category", "ordered"]
    levels: list[Level]
    shares: list[AtLeast0]
    quantiles: list[float]
    has_gaps: bool
    clipped: bool
    timed: Literal["date", "duration"] | None = None
    zone: str | None = None
    merged: list[tuple[str, str]] = field(default_factory=list)


class _Factor(Record, tag_field="kind"):
    variable: Position


class Hinge(_Factor, tag="hinge"):
    knot: float
    direction: int


class Cubic(_Factor, tag="cubic"):
    knot: float
    direction: int
    lower: float
    upper: float


class Linear(_Factor, tag="linear"):
    origin: float


class Levels(_Factor, tag="levels"):
    levels: list[Level]
    freedom: AtLeast0


class Missing(_Factor, tag="missing"):
    pass


class Present(_Factor, tag="present"):
    pass


Factor = Hinge | Cubic | Linear | Levels | Missing | Present
Terms = list[list[Factor]]


class Equation(Record):
    columns: list[Column]
    terms: Terms
    coefficients: Matrix


class Response(Record):
    names: Annotated[list[str], Meta(min_length=1)]
    loss: str
    link: Literal["identity", "log", "logit", "softmax"]
    is_matrix: bool
    needs_offset: bool
    classes: Value  # an array, or null


class Quality(Record):
    loss: Real
    dispersion: Real
    gcv: Real
    penalty: AtLeast0


class AnovaFunction(Record):
    variables: list[Position]
    spread: Real
    gcv_without: Real


class Effects(Record):
    term_means: list[float]
    functions: list[AnovaFunction]
    rss_importance: list[Real]
    gcv_importance: list[Real]
    subset_counts: list[AtLeast0]
    condition_number: Real


class Step(Record):
    terms: Terms
    loss: Real
    gcv: Real


class Training(Record):
    n_rows: Count
    n_samples: Annotated[float, Meta(gt=0)]
    weight_type: Literal["none", "frequency", "relative"]
    null: Quality
    gcv_width: Count
    gcv_strict: bool
    steps: Annotated[list[Step], Meta(min_length=1)]
    stop_reason: str
    timings: dict[str, float]


class Subset(Record):
    members: list[Position]
    coefficients: Matrix
    quality: Quality
    selection: Quality


class Moments(Record):
    means: list[float]
    covariance: Matrix
    information: Matrix
    stiffness: list[AtLeast0]


class PruningPath(Record):
    pool: Terms
    dropped: list[Position]
    subsets: list[Subset]
    moments: Moments


class Stage(Record):
    members: list[Position]
    coefficients: Matrix
    validation_loss: Real | None


class Tuning(Record):
    chosen: dict[str, int | Real]
    results: dict[str, list[Value]]
    stability: dict[str, list[Value]]


class Intervals(Record):
    spreads: list[Equation]
    errors: Annotated[Matrix, Meta(min_length=1)]
    n_errors: Annotated[float, Meta(gt=0)]
    floor: float | None


class Model(Equation):
    named: bool
    response: Response
    quality: Quality
    effects: Effects
    training: Training
    path: PruningPath | None
    stages: list[Stage]
    tuning: Tuning | None
    intervals: Intervals | None


class Document(Record):
    format: str
    version: int
    estimator: Estimator
    options: dict[str, Value]
    hooks: dict[Hook, str]
    model: Model
