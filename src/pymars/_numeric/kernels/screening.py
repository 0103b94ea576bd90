"""A rough gain for every pair of parent and input, from the residuals r alone.

The gain of a hinge h is <h, r>^2 / <h~, h~>, where ~ is the part outside the model. The denominator
takes a sum with every term. But most of what the model holds of h lies in the pair's own terms,
which are a broken line, so here h is measured against that alone.

With knots a and b in the model, a knot t between them adds only the tent that peaks at t and is 0
outside that *stretch*, which gives the numerator. The denominator is what a straight line through
the stretch leaves of h, given that the rows beyond hold that line's ends in place. Each side does
so as one more row would, at the knot, with the precision that its own broken line has there.
"""

from pymars._numeric.arrays import Flags, Floats, Integers
from pymars._numeric.kernels.histograms import FIRST, SECOND, WEIGHT, Cells
from pymars._numeric.kernels.jit import kernel
from pymars._numeric.kernels.scores import CELL, GAIN, LINE, TIE
from pymars._numeric.kernels.simd import LANES

_ROUNDING = 1e-10  # of a hinge's squared norm, in the running sums of a stretch

Moments = tuple[float, float, float]  # the sums of w, w x and w x^2


@kernel(inner=True)
def _plus_cell(moments: Moments, support: Floats, cell: int, shift: float) -> Moments:
    """With a cell whose anchor lies at x = `shift`."""
    weight, first = support[cell, WEIGHT], support[cell, FIRST]
    second = support[cell, SECOND] + shift * (2 * first + shift * weight)
    return moments[0] + weight, moments[1] + first + shift * weight, moments[2] + second


@kernel(inner=True)
def _precision_at(x: float, moments: Moments) -> float:
    """Of the value at x of a straight line through some rows."""
    w, wx, wxx = moments
    first, second = wx - x * w, wxx - x * (2 * wx - x * w)
    return max(0.0, w - first * first / second) if second > _ROUNDING * wxx else w


@kernel()
def screen_pairs(
    histograms: Floats,
    cells: Cells,
    parents: Integers,
    supports: Floats,
    is_used: Flags,
    allowed: Flags,
    origin: int,
    noise: float,
    from_above: Floats,
    gains: Floats,
) -> None:
    """Add to `gains[p, cell]` for one response, from histograms of `parents[p]` * residual.

    An input's cells are as in `scores`, but a knot's gain leaves out the line's and the flag's, and
    a category's goes in its last cell. `supports`, `allowed` and `is_used`, which marks the knots
    in the model, are by parent and by cell, and `cells` are theirs from `origin` on. `noise` is the
    residuals' variance, and `from_above` is scratch.
    """
    knots, anchors = cells.knots, cells.anchors
    for p in range(len(gains)):
        sums, lane = histograms[p // LANES], p % LANES
        support, used = supports[parents[p], origin:], is_used[parents[p], origin:]
        usable, out = allowed[parents[p], origin:], gains[p]
        for j in range(len(cells.inputs)):
            start, gap = cells.starts[j], cells.starts[j + 1] - 1
            if cells.pivots[j] < 0:  # a category: its best level, or all of them less the noise
                best = total = 0.0
                for c in range(start, gap):
                    if support[c, WEIGHT] > 0.0:
                        gain = sums[c, lane] ** 2 / support[c, WEIGHT]
                        best, total = max(best, gain), total + gain - noise
                out[gap] += max(best, total)
                continue
            n_used = 0
            for c in range(start, gap):
                n_used += used[c]
            if n_used:
                moments, centre = (0.0, 0.0, 0.0), anchors[gap - 1]
                for c in range(gap - 1, start, -1):
                    moments = _plus_cell(moments, support, c, anchors[c] - centre)
                    if used[c - 1]:
                        from_above[c - 1] = _precision_at(knots[c - 1] - centre, moments)
                        moments, centre = (from_above[c - 1], 0.0, 0.0), knots[c - 1]
            low, from_below = start, 0.0
            while low < gap:
                high = low + 1
                while high < gap and not used[high - 1]:
                    high += 1
                has_a, has_b, centre = low > start, high < gap, anchors[(low + high - 1) // 2]
                a = knots[low - 1] - centre if has_a else 0.0
                b = knots[high - 1] - centre if has_b else 0.0
                moments, r, rx = (from_below, from_below * a, from_below * a * a), 0.0, 0.0
                for c in range(low, high):
                    moments = _plus_cell(moments, support, c, anchors[c] - centre)
                    rx += sums[c, LANES + lane] + (anchors[c] - centre) * sums[c, lane]
                    r += sums[c, lane]
                from_below, u = _precision_at(b, moments), from_above[high - 1] if has_b else 0.0
                w, wx, wxx = moments[0] + u, moments[1] + u * b, moments[2] + u * b * b
                mean = wx / w if w > 0.0 else 0.0
                spread, slope = wxx - wx * mean, rx - r * mean
                if spread > _ROUNDING * wxx:
                    per_weight, per_spread = 1.0 / w, 1.0 / spread
                    out[gap - 1] += 0.0 if n_used else slope * slope * per_spread
                    # The same moments above each knot, and from them those of its hinge.
                    moments, s, sx = (u, u * b, u * b * b), 0.0, 0.0
                    for c in range(high - 1, low, -1):
                        moments = _plus_cell(moments, support, c, anchors[c] - centre)
                        sx += sums[c, LANES + lane] + (anchors[c] - centre) * sums[c, lane]
                        s, t = s + sums[c, lane], knots[c - 1] - centre
                        h, hx = moments[1] - t * moments[0], moments[2] - t * moments[1]
                        hr, hh, shared = sx - t * s, hx - t * h, hx - h * mean
                        norm = hh - h * h * per_weight - shared * shared * per_spread
                        if has_a and has_b:
                            hr -= (b - t) / (b - a) * (rx - a * r)
                        elif has_b:
                            hr -= rx - t * r
                        elif not has_a:
                            hr -= h * r * per_weight + shared * slope * per_spread
                        if usable[c - 1] and norm > _ROUNDING * hh:
                            out[c - 1] += hr * hr / norm
                low = high
            if support[gap, WEIGHT] > 0.0:
                out[gap] += sums[gap, lane] ** 2 / support[gap, WEIGHT]


@kernel()
def best_cells(gains: Floats, starts: Integers, out: Floats) -> None:
    """Overwrite `out[parent, j]` with the GAIN, CELL and LINE of `score_pairs`, but roughly."""
    for p in range(len(gains)):
        for j in range(len(starts) - 1):
            pair, best, cell = (
                gains[p, starts[j] : starts[j + 1]],
                0.0,
                starts[j + 1] - starts[j] - 2,
            )
            for k in range(len(pair) - 2):
                if pair[k] > best * (1 + TIE):
                    best, cell = pair[k], k
            out[p, j, GAIN], out[p, j, CELL] = best + pair[-2] + pair[-1], cell
            out[p, j, LINE] = pair[-2] + pair[-1] if pair[-2] else -1.0
