"""Texts that a file repeats under different labels."""

from collections import defaultdict

from tinysearch.errors import counted, first_few
from tinysearch.tasks import Examples


def conflicting_rows(examples: Examples) -> list[list[int]]:
    """Give the rows of each text that has more than one label, whatever its case and spacing."""
    labels, first_rows, repeats = examples.labels or [], dict[str, int](), defaultdict(list)
    for row, texts in enumerate(examples.texts if labels else ()):
        first = first_rows.setdefault("\n".join(" ".join(text.casefold().split()) for text in texts), row)
        if first != row:
            repeats[first].append(row)
    return [[first, *rest] for first, rest in repeats.items() if any(labels[row] != labels[first] for row in rest)]


def conflict_note(examples: Examples) -> str | None:
    if not (groups := conflicting_rows(examples)):
        return None
    return (
        f"{counted(len(groups), 'text')} in {sum(map(len, groups)):,} rows "
        f"{'are' if groups[1:] else 'is'} repeated under different labels "
        f"({first_few([examples.texts[rows[0]][0] for rows in groups])}). No model can get all of those right. "
        "`tinysearch review` lists them."
    )
