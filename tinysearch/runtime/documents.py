"""A document's fields as one text. Training and serving share this, and `exporting/page/model.js` mirrors it."""

from collections.abc import Iterable


def join_fields(fields: Iterable[str]) -> str:
    """Give each field a line, and leave out the empty ones."""
    return "\n".join(filter(None, map(str.strip, fields)))
