"""The chart of fitting times."""

from matplotlib.figure import Figure

OURS, THEIRS = "#0072b2", "#8c8c8c"


def draw(seconds, path):
    """A row for each workload, given its pair of times: ours, then R earth's."""
    names = sorted(seconds, key=lambda name: seconds[name][1])
    ours, theirs = zip(*(seconds[name] for name in names), strict=True)
    figure = Figure(figsize=(7.5, 1.2 + 0.32 * len(names)), layout="constrained")
    axes = figure.subplots()
    axes.hlines(names, ours, theirs, color="#d4d4d4", linewidth=2)
    axes.plot(ours, names, "o", color=OURS, label="PyMARS")
    axes.plot(theirs, names, "s", color=THEIRS, label="R earth")
    for name, fast, slow in zip(names, ours, theirs, strict=True):
        beside = {"xytext": (8, 0), "textcoords": "offset points", "va": "center"}
        axes.annotate(f"{slow / fast:.0f}x", (max(fast, slow), name), **beside)
    axes.set(xscale="log", xlabel="Seconds for a whole fit (log scale)")
    axes.set_xlim(min(ours) / 2, 3 * max(theirs))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(path, dpi=130)
