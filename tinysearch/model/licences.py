"""The licence of a checkpoint's weights, which an export has to pass on."""

import re

from tinysearch.architectures.notation import PRESETS
from tinysearch.model import repository
from tinysearch.model.adapters import base_of
from tinysearch.model.checkpoint import read_description, task_export

WEIGHTS_LICENCE = "licences/weights.txt"
_ENDINGS = ("", ".txt", ".md")
_IN_CARD = re.compile(r"""\A\s*---\n(?:(?!---).*\n)*?license:\s*(?:- )?["']?([\w.+-]+)""")


def standard_text(licence: str | None) -> str:
    """Return the text of a licence with this SPDX name, or nothing if it is not among those that we keep."""
    known = {each.name: each for each in (PRESETS / "licences").iterdir()}
    return file.read_text("utf-8") if (file := known.get(f"{licence}.txt".lower())) else ""


def stated_licence(name: str) -> str | None:
    """Return the name of the licence that a model's card states, or that a folder of ours has recorded."""
    if own := read_description(name):
        return own.licence
    if export := task_export(name):
        return export.manifest.licence
    found = _IN_CARD.match(_text(name, "README.md"))
    return found[1] if found else None


def licence_text(name: str, licence: str | None) -> str:
    """Return a model's own licence file, or else the standard text of `licence`, followed by its notices."""
    if read_description(name) or task_export(name):
        # Any LICENSE here is the user's own, since we write none.
        return _text(name, WEIGHTS_LICENCE) or standard_text(licence)
    own = _first_text(name, "LICENSE") or _first_text(name, "LICENCE")
    texts = [own or standard_text(licence), _first_text(name, "NOTICE")]
    if (base := base_of(name)) != name:
        texts.append(licence_text(base, stated_licence(base)))
    return "\n\n".join(dict.fromkeys(filter(None, texts)))


def _first_text(name: str, stem: str) -> str:
    return next(filter(None, (_text(name, stem + ending) for ending in _ENDINGS)), "")


def _text(name: str, file: str) -> str:
    path = repository.rare_file(name, file)
    return path.read_text("utf-8-sig", "replace") if path else ""
