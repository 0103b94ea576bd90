"""Check that a summary shows a model's whole equation."""

import re

_GUARD = re.compile(r"\[(\w+) is present\] \* (?=.*\b\1\b)")
_LEVEL_SET = re.compile(r"\[(.+?) in \{(.*?)\}\]")
_LEVEL = re.compile(r'"(?:\\.|[^"\\])*"|[^, ]+')


def terms_not_in_summary(model):
    """A term may be shown in another form only where a note says so."""
    text, terms = str(model.summary()), model.get_feature_names_out()[1:]
    notes = " ".join(text.split())
    if "A term is 0 where it lacks the value of" in notes:
        terms = [_GUARD.sub("", term) for term in terms]
    absent = [term for term in terms if term not in text]
    if "Overlapping sets of levels are shown added up" not in notes:
        return absent
    rows = text.splitlines()
    return [term for term in absent if not _is_shown_in_parts(term, rows)]


def _is_shown_in_parts(term, rows):
    """Whether each of the term's levels is in a row that is otherwise the same term."""
    alike = [row for row in rows if _without_levels(row).endswith(f" {_without_levels(term)}")]
    return bool(_levels(term)) and _levels(term) <= set().union(*map(_levels, alike))


def _without_levels(text):
    return _LEVEL_SET.sub(r"[\1]", text)


def _levels(text):
    sets = _LEVEL_SET.findall(text)
    return {(column, level) for column, listed in sets for level in _LEVEL.findall(listed)}
