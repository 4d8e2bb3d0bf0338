"""The usual ways to mark where an entity begins and ends, each brought to the one that decoding reads."""

import re
from collections.abc import Collection

# BMES and BMEWO call the inside the middle, and BMEWO calls a single word whole.
_PLACES = {"B": "B", "I": "I", "E": "E", "S": "S", "L": "L", "U": "U", "M": "I", "W": "S"}
_STYLES = (
    re.compile(r"(?P<place>[A-Za-z])(?P<mark>[-_:.])(?P<kind>.+)"),
    re.compile(r"(?P<kind>.+)(?P<mark>[-_])(?P<place>[A-Z])"),
)


def standard_tags(tags: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """Give a standard name to each tag that lacks one, and list those that the scheme of the others does not explain.

    The whole set decides the scheme, since a part of speech such as N-S looks like a marked tag too.
    """
    inside = {*tags} - {"O"}
    if "B" in inside and inside <= _PLACES.keys():
        return {} if inside <= {"B", "I"} else {tag: f"{_PLACES[tag]}-entity" for tag in inside}, []
    found = max(({tag: match for tag in inside if (match := style.fullmatch(tag))} for style in _STYLES), key=len)
    places = {match["place"].upper() for match in found.values()}
    shares_kinds = len({match["kind"] for match in found.values()}) < len(found) and ("O" in tags or "B" in places)
    if not (shares_kinds or (2 * len(found) >= len(inside) and places & {"B", "I"})):
        return {}, []
    known = {tag: match for tag, match in found.items() if match["place"].upper() in _PLACES}
    names = {tag: f"{_PLACES[match['place'].upper()]}-{match['kind']}" for tag, match in known.items()}
    renamed = {tag: name for tag, name in names.items() if tag not in (name, name.replace("-", "_", 1))}
    return renamed, sorted(inside - known.keys())
