"""Draws the README's plot from the suite's table in docs/benchmarks.md, so that the two cannot differ."""

import itertools
import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"


def points(cell: str) -> list[float]:
    return [100 * float(each) for each in re.findall(r"\d\.\d+", cell)]


def main() -> None:
    lines = (DOCS / "benchmarks.md").read_text(encoding="utf-8").partition("| File | Score |")[2].splitlines()[2:]
    rows = [line.split("|")[1:5] for line in itertools.takewhile(bool, lines)]
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color="black", linewidth=1, label="TF-IDF, or a CRF for taggers")
    for place, (_, ours, linear, frozen) in enumerate(rows):
        (score, low, high), (rival,), hidden = points(ours), points(linear), "_" if place else ""
        ends = [[score - low], [high - score]]
        axes.errorbar(score - rival, place, xerr=ends, fmt="o", color="C0", label=f"{hidden}tinysearch, 95% interval")
        for each in points(frozen):
            axes.plot(each - rival, place, "x", color="C1", label=f"{hidden}a linear head on frozen MiniLM")
    axes.set_yticks(range(len(rows)), [f"{name.strip(' †‡')}: {ours.split()[0]}" for name, ours, _, _ in rows])
    axes.invert_yaxis()
    axes.set_xlabel("Points above TF-IDF or the CRF, on test rows")
    axes.grid(alpha=0.25)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    figure.savefig(DOCS / "suite.png", dpi=110)


if __name__ == "__main__":
    main()
