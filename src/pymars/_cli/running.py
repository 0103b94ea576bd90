"""Run a command, and turn whatever goes wrong into one line and an exit status."""

import io
import os
import pkgutil
import re
import sys
import warnings
from collections.abc import Sequence

from pymars._cli.arguments import build_parser

_FAILED, _INTERRUPTED, _PIPE_CLOSED = 1, 130, 141  # the last two as a shell reports the signals

# The library's advice names its parameters, but the user here has typed options.
_OPTIONS = {
    "sample_weight": "--weights",
    "categorical_features": "--categorical",
    "monotonic_cst": "--increasing or --decreasing",
    "convex_cst": "--convex or --concave",
    "keep_features": "--keep-features",
    "horizon": "--horizon",
    "weight_type": "--weight-type",
    "max_terms": "--max-terms",
    "max_degree": "--max-degree",
    "penalty must": "--penalty must",
    "minspan or penalty": "--penalty",
    "n_resamples": "--bootstrap",
    "keep_terms": "--keep",
    "scale must": "--points must",
    "scale sets": "--points sets",
    "coverage=": "--interval",
    "extrapolation=": "--extrapolation",
    "loss=": "--loss",
    "quantile=": "--quantile",
    "quantile must": "--quantile must",
    "power=": "--power",
    "power must": "--power must",
}
_PARAMETER = re.compile(
    r"(?<!\w)'[^']*'(?!\w)"  # the user's own text, which is left alone
    rf"|(?<![-\w/.])({'|'.join(_OPTIONS)})(?:=?'(\w+)'|=?([\d.]*\d)(?!\w)|(?![-\w/]|\.\w))"
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run `pymars` with these arguments, or the process's own, and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale, as we expect of input
    try:
        arguments = build_parser().parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    shown: set[str] = set()

    def show_once(message: Warning | str, *_: object, **__: object) -> None:
        # Some libraries' deprecations are UserWarnings too, but the user can do nothing about them.
        if str(message) not in shown and not isinstance(message, DeprecationWarning):
            shown.add(str(message))
            _say("warning", str(message))

    try:
        run = pkgutil.resolve_name(arguments.run)
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = show_once
            run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except OSError as error:
        _say("error", f"{error.filename}: {error.strerror}." if error.filename else str(error))
        return _FAILED
    except (ValueError, TypeError, ImportError, MemoryError) as error:
        _say("error", str(error) or "Out of memory.")
        return _FAILED
    return 0


def _say(severity: str, message: str) -> None:
    from tqdm import tqdm

    def as_option(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        return f"{_OPTIONS[match[1]]} {match[2] or match[3] or ''}".rstrip()

    line = _PARAMETER.sub(as_option, " ".join(map(str.strip, message.splitlines())))
    tqdm.write(f"pymars: {severity}: {line}", file=sys.stderr)  # above any progress bar
