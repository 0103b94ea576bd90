"""Match the names of columns and levels as a person would."""

import difflib
import unicodedata
from collections.abc import Sequence

_LISTED = 8


def tidy(text: str) -> str:
    """The text without padding, and with each accent in its one standard form."""
    return unicodedata.normalize("NFC", text).strip().strip("\0\ufeff")


def loose(text: str) -> str:
    """What is left of a name when case, width, spacing and a final full stop do not count."""
    folded = " ".join(unicodedata.normalize("NFKC", tidy(text)).casefold().split())
    return folded.removesuffix(".") or folded


def matches(name: str, names: Sequence[str]) -> list[str]:
    """The exact matches or, failing those, the loose ones."""
    return [n for n in names if n == name] or [n for n in names if loose(n) == loose(name)]


def find(name: str, names: Sequence[str], source: str) -> str:
    """The one column of `source` that `name` means."""
    found = matches(name, names)
    if len(found) > 1:
        raise ValueError(f"{source} has {len(found)} columns named {name!r}; rename all but one.")
    if found:
        return found[0]
    by_key = {loose(other): other for other in names}
    nearest = difflib.get_close_matches(loose(name), by_key, n=1)
    hint = f"Did you mean {by_key[nearest[0]]!r}?" if nearest else f"It has {listed(names)}."
    raise ValueError(f"{source} has no column {name!r}. {hint}")


def listed(values: Sequence[object], limit: int = _LISTED) -> str:
    """The first few values, quoted, and how many more there are."""
    shown = ", ".join(map(repr, values[:limit]))
    return shown if len(values) <= limit else f"{shown} and {len(values) - limit:,} more"


def counted(count: int, noun: str) -> str:
    """For example `1 row` or `1,030 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
