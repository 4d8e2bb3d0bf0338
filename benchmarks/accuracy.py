"""Accuracy against measured latency, for tinysearch and for what a user would do instead.

In full it takes several hours on 2 cores; --only and --budget-time shorten it.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from contest import Contest, Entry, Rules
from harness import MINILM, SST2_TEACHER, Store, make_parser, print_table
from intervals import in_points
from stock import export_stock, untrained
from tinysearch.study.unscored import BERT_BASE
from tinysearch.units import format_seconds, parse_duration
from tinysearch_latency import Device, Serving

RULES = {
    "sst2": Rules(SST2_TEACHER, 30, (12, 30, 100), seeds=3, shorter_supernets=(5, 10)),
    "banking77": Rules(MINILM, 10, (30, 60, 100)),
    "mrpc": Rules("sentence-transformers/all-MiniLM-L12-v2", 10, (12, 30, 100)),
}


def hold(contest: Contest) -> dict[str, dict[int, Entry]]:
    """Each contestant's entry at each budget, ours first."""
    rules = contest.rules
    entries = {
        "tinysearch": {speedup: contest.ours(speedup, rules.supernet_minutes) for speedup in rules.speedups},
        "best distilled rival": {speedup: contest.best_rival(speedup) for speedup in rules.speedups},
        "uniform shape": {speedup: contest.hand_picked(speedup) for speedup in rules.speedups},
        "our shape, trained alone": {speedup: contest.trained_alone(speedup) for speedup in rules.speedups},
    }
    middle = rules.speedups[1]
    return entries | {
        f"{minutes:g}-minute supernet": {middle: contest.ours(middle, minutes)} for minutes in rules.shorter_supernets
    }


def report(entries: dict[str, dict[int, Entry]], references: list[Entry]) -> None:
    def row(budget: str, entry: Entry, ours: Entry | None) -> tuple[str, ...]:
        lead = in_points(ours["right"], entry["right"]) if ours and ours is not entry else ""
        speedup = f"{entry['speedup']:.1f}x" if entry["speedup"] else ""
        return budget, entry["name"], speedup, f"{np.mean(entry['right']):.3f}", lead

    rows = [row("", entry, None) for entry in references]
    for speedup, ours in entries["tinysearch"].items():
        rows += [row(f"{speedup}x", each[speedup], ours) for each in entries.values() if speedup in each]
    print_table(("Budget", "Model", "Speed-up", "Accuracy", "Our lead in points"), rows)
    means = (
        np.mean([each["right"] for each in entries[name].values()], axis=0)
        for name in ("tinysearch", "best distilled rival")
    )
    print(f"\nMean lead over the best distilled rival: {in_points(*means)}")


def draw(title: str, entries: dict[str, dict[int, Entry]], references: list[Entry], path: Path) -> None:
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.add_subplot(
        title=title, xscale="log", xlabel="speed-up over BERT-base in fp32", ylabel="test accuracy"
    )
    for name, each in entries.items():
        points = [(entry["speedup"], np.mean(entry["right"])) for entry in each.values()]
        axes.plot(*zip(*points, strict=True), marker="o", label=name, linewidth=2.5 if name == "tinysearch" else 1)
    for entry, marker in zip(references, "*P.", strict=True):
        if entry["speedup"]:
            axes.plot(entry["speedup"], np.mean(entry["right"]), f"k{marker}", label=entry["name"])
        else:
            axes.axhline(float(np.mean(entry["right"])), color="grey", linestyle=":", label=entry["name"])
    axes.legend(fontsize="small")
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = make_parser(__doc__, "accuracy")
    parser.add_argument("--only", choices=RULES)
    parser.add_argument("--budget-time", type=parse_duration, default="5m", help="ours for each budget")
    parser.add_argument("--workdir", type=Path, help="with --only: its supernet stands in for the longest")
    arguments = parser.parse_args()
    if arguments.workdir and not arguments.only:
        parser.error("--workdir needs --only")
    store = Store(arguments.out)
    with Device(Serving()) as device:
        bert_base = export_stock(untrained(BERT_BASE), ("fp32",), device)["fp32"]
        for name in [arguments.only] if arguments.only else RULES:
            rules = replace(RULES[name], budget_seconds=arguments.budget_time)
            contest = Contest(name, rules, arguments.data_dir, store, device, bert_base, arguments.workdir)
            entries, references = hold(contest), contest.references()
            supernet_time = format_seconds(contest.materials.supernet.record.seconds)
            title = f"{name}: supernet {supernet_time}, each budget {format_seconds(rules.budget_seconds)}"
            print(f"\n{title}; BERT-base takes {contest.bert_base_ms:.0f} ms")
            report(entries, references)
            draw(title, entries, references, arguments.out / f"{name}.png")


if __name__ == "__main__":
    main()
