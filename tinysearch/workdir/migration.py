"""Reading the workdirs of formats 1 and 2 as if this release had written them.

Nothing here writes, so an old workdir may be read-only, or in use by another command.

Format 1 kept a student, its problem and its rows together in `teachers/KEY`, under one record. That folder serves as
both the student and the problem of that key. Format 2 has today's layout, and a field that it lacks takes its default.
"""

from pathlib import Path
from typing import Any

FORMAT_1_FOLDER = "teachers"


def stored_folder(folder: Path) -> Path:
    """Return where the workdir really keeps this folder of a student or a problem."""
    shared = folder.parent.with_name(FORMAT_1_FOLDER) / folder.name
    return shared if shared.is_dir() else folder


def upgraded(path: Path, fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of the record at `path`, with those that its format left unsaid."""
    if path.parent.parent.name == FORMAT_1_FOLDER:
        return {"problem": path.parent.name, "key": path.parent.name} | fields
    return fields
