"""Bring the packed models of earlier releases, from files and pickles, up to this one's format."""

from typing import Any

import numpy as np

from pymars._model.model import Model
from pymars._storage.packing import pack
from pymars._storage.values import decode, encode

VERSION = 3

Data = dict[str, Any]


def migrated(model: Data, version: int) -> Data:
    try:
        for step in (_from_1, _from_2)[version - 1 :]:
            model = step(model)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise ValueError(f"it is not of format {version}: {error!r}") from None
    return model


def migrated_options(options: Data, model: Model | None, version: int) -> Data:
    """The options that mean in this release what these meant in that one."""
    changes: dict[str, Any] = {}
    if version < 3:
        was_counted = model is not None and model.training.weight_type == "frequency"
        if was_counted and options.get("weight_type") == "auto":
            changes["weight_type"] = "frequency"
        if options.get("regularization", "auto") is None:
            changes["regularization"] = "auto"
        if model is not None:  # so that a refit or a bootstrap repeats the fit that was made
            changes |= {"special_values": None, "step_features": None}
            changes |= {"shrinkage": False} if "pruning" in options else {}
    return options | changes


def _from_1(model: Data) -> Data:
    """Format 1 kept moments only on the pruning path, whose sizes were nested."""
    intervals, training, path = model["intervals"], model["training"], model["path"]
    equations = [model, *(intervals["spreads"] if intervals else ())]
    for column in (column for equation in equations for column in equation["columns"]):
        column.update(timed=None, zone=None, merged=[], reach=None)
        column.update(cumulative=[], is_whole=None, cycles=[])
    term_lists = [record["terms"] for record in (*equations, *training["steps"])]
    for term in (term for terms in (*term_lists, path["pool"] if path else ()) for term in terms):
        for factor in term:
            if isinstance(factor, dict) and factor["kind"] in ("hinge", "cubic", "linear"):
                factor["gap_fill"] = None
    if "class_dtype" not in (response := model["response"]):  # a pickle has it apart already
        labels = decode(response["classes"])
        response["classes"] = [] if labels is None else encode(labels.tolist())
        response["class_dtype"] = "" if labels is None else labels.dtype.str
    response["levels"] = []
    if model["tuning"]:
        model["tuning"]["frontier"] = {}
    if intervals:
        intervals.update(variances=None, zeros=None, shifts=[], size=0)

    n_samples = training.pop("n_samples")
    training["edits"] = []
    training["constraints"] = {"increasing": [], "decreasing": [], "linear": [], "groups": []}
    training["criterion"] = {
        "n_samples": n_samples,
        "n_effective": n_samples,
        "rule": "gcv+bic" if training.pop("gcv_strict") else "gcv",
        "width": training.pop("gcv_width"),
    }
    qualities = [model["quality"], training["null"]]
    model.update(moments=None, recorded_effects=model.pop("effects"))
    model["recorded_effects"]["pieces"] = None
    if path:
        path["moments"]["pieces"] = None
        path.update(knot_freedom=0.0, n_fixed=1)
        dropped, moments = path.pop("dropped"), path["moments"]
        for subset in path["subsets"]:
            gone = dropped[: len(dropped) + 1 - len(subset["members"])]
            subset["moments"] = None
            subset["selected"] = [m for m in range(len(dropped) + 1) if m not in gone]
            qualities += [subset["quality"], subset["selection"]]
        members = path["subsets"][len(model["terms"]) - 1]["members"]
        model["recorded_effects"] = None
        model["moments"] = moments | {
            name: np.array(moments[name])[np.ix_(*[members] * rank)].tolist()
            for name, rank in (("means", 1), ("covariance", 2), ("information", 2))
        }
    for quality in qualities:
        quality.update(converged=True, shape=[])
    return model


def _from_2(model: Data) -> Data:
    """Format 2 had no bounds. It told of edits only in words, so any input may have had one."""
    intervals, training, path = model["intervals"], model["training"], model["path"]
    equations = [model, *(intervals["spreads"] if intervals else ())]
    for record in (*equations, *(path["subsets"] if path else ()), *model["stages"]):
        record["bound"] = None
    for column in (column for equation in equations for column in equation["columns"]):
        column.update(unseen=[], withheld=None, specials=[])
    if path:
        unused = {"term_charge": 0.0, "dispersion_lag": None}
        path["surcharge"] = {"knot_freedom": path.pop("knot_freedom"), **unused}
        path.update(precisions=None, weak=[])
    subsets = path["subsets"] if path else ()
    selections = (subset[name] for subset in subsets for name in ("quality", "selection"))
    for quality in (model["quality"], training["null"], *selections):
        quality["relief"] = {"freedom": 0.0, "n_weak": 0, "clustering": 0.0}
    model["exposures"] = []
    is_edited = any(label in ("Dropped", "Added", "Moved") for label, _ in training["edits"])
    training["edited_inputs"] = list(range(len(model["columns"]))) if is_edited else []
    training.update(has_groups=False, asked_size=None, n_overrides=0)
    for record in (model, *((path, *path["subsets"]) if path else ())):
        if moments := record["moments"]:
            moments["curvatures"] = moments.pop("stiffness")
    held = training["constraints"]
    shapes = {shape: held.pop(shape) for shape in ("increasing", "decreasing")}
    held["shapes"] = {shape: inputs for shape, inputs in shapes.items() if inputs}
    response = model["response"]
    kind = "classes" if response["classes"] else "quantiles" if response["levels"] else "numbers"
    response["kind"] = kind
    if kind != "classes":
        del response["classes"], response["class_dtype"]
    if kind != "quantiles":
        del response["levels"]
    return model


# The first release pickled its model as objects, naming their classes by private paths. The
# classes still take those objects' fields, though not to work with them, and `_model/model.py` must
# keep importing `Equation` and `Intervals`.


def packed_first_pickle(model: Any) -> Data:
    """The model in a pickle of the first release, as packed data of format 1."""
    return dict(pack(model, vars))
