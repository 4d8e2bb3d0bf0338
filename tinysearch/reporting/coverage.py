"""The table of how many rows a model answers at each precision, as the terminal, the card and the report show it."""

from collections.abc import Sequence

from tinysearch.results import Coverage

COVERAGE_HEADERS = ("--min-precision", "probability needed", "test rows answered", "right among those")


def coverage_cells(table: Sequence[Coverage]) -> list[tuple[str, ...]]:
    return [
        (
            f"{100 * each.min_precision:g}%",
            "out of reach" if each.threshold is None else f"{each.threshold:.3f}",
            f"{each.answered:.1%}",
            "" if each.precision is None else f"{each.precision:.1%}",
        )
        for each in table
    ]
