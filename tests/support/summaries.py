"""Check that a summary shows a model's whole equation."""

import re

_LEVEL_SET = re.compile(r"\[(.+?) in \{(.*?)\}\]")
_LEVEL = re.compile(r'"(?:\\.|[^"\\])*"|[^, ]+')


def terms_not_in_summary(model):
    """Where overlapping sets are shown added up, each of a term's levels must be in some row."""
    text = str(model.summary())
    absent = [term for term in model.get_feature_names_out()[1:] if term not in text]
    if "Overlapping sets of levels are shown added up" not in " ".join(text.split()):
        return absent
    rows = text.splitlines()
    return [term for term in absent if not _is_shown_in_parts(term, rows)]


def _is_shown_in_parts(term, rows):
    alike = [row for row in rows if _without_levels(row).endswith(f" {_without_levels(term)}")]
    return bool(_levels(term)) and _levels(term) <= set().union(*map(_levels, alike))


def _without_levels(text):
    return _LEVEL_SET.sub(r"[\1]", text)


def _levels(text):
    sets = _LEVEL_SET.findall(text)
    return {(column, level) for column, listed in sets for level in _LEVEL.findall(listed)}
