"""Accuracy against measured latency, for tinysearch and for what a user would do instead.

On 2 cores with --one-core-each (Linux), SST-2 takes about two hours, and the other two together one.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from contest import Contest, Entry, Rules
from harness import MINILM, SST2_TEACHER, Store, make_parser, print_table, work_through
from intervals import in_points
from rivals import BASES
from stock import export_stock, untrained
from tinysearch.architectures import Backbone
from tinysearch.study.unscored import BERT_BASE
from tinysearch.units import format_seconds
from tinysearch.workdir import atomic
from tinysearch_latency import Device, Graph, Serving

RULES = {
    "sst2": Rules(
        SST2_TEACHER,
        30,
        240,
        (12, 30, 100),
        seeds=3,
        screening_seconds=120,
        shorter_supernets=(5, 10),
        teacher_saw_validation=True,
    ),
    "banking77": Rules(MINILM, 10, 90, (30, 60, 100)),
    "mrpc": Rules("sentence-transformers/all-MiniLM-L12-v2", 10, 90, (12, 30, 100)),
}


def contestants(contest: Contest) -> dict[str, dict[int, Callable[[], Entry]]]:
    """How to get each contestant's entry at each budget, ours first."""
    rules, (first, middle, _) = contest.rules, contest.rules.speedups
    makers: dict[str, Callable[[int], Entry]] = {
        "tinysearch": partial(contest.ours, minutes=rules.supernet_minutes),
        "best distilled rival": partial(contest.best_rival, bases=BASES[rules.teacher_saw_validation : -1]),
        # A short screen flatters the smallest model, so it is trained in any case, apart from the others.
        "BERT-tiny": partial(contest.best_rival, bases=BASES[-1:]),
        "uniform shape": contest.hand_picked,
        "our shape, trained alone": contest.trained_alone,
    }
    others: dict[str, dict[int, Callable[[], Entry]]] = {
        f"{minutes:g}-minute supernet": {middle: partial(contest.ours, middle, minutes)}
        for minutes in rules.shorter_supernets
    }
    if rules.teacher_saw_validation:
        others["the teacher, cut"] = {first: partial(contest.best_rival, first, BASES[:1])}
    return {**{name: {each: partial(make, each) for each in rules.speedups} for name, make in makers.items()}, **others}


def publish(contest: Contest, axes: Axes) -> None:
    def timed(entry: Entry) -> Entry:
        return entry | {"speedup": contest.speedup(entry)}

    entries = {
        name: {speedup: timed(make()) for speedup, make in each.items()} for name, each in contestants(contest).items()
    }
    references, rules = [timed(entry) for entry in contest.references()], contest.rules
    title = f"{contest.name}: supernet {rules.supernet_minutes:g}m, each budget {format_seconds(rules.budget_seconds)}"
    print(f"\n{title}")
    report(entries, references)
    draw(title, entries, references, axes)


def train_on_each_core() -> None:
    """Run this command once on each core, with one thread."""
    line, one_thread = [sys.executable, *sys.argv, "--train-only"], os.environ | {"OMP_NUM_THREADS": "1"}
    workers = [
        subprocess.Popen(["taskset", "-c", str(core), *line], env=one_thread, stdout=subprocess.DEVNULL)
        for core in os.sched_getaffinity(0)
    ]
    statuses = [worker.wait() for worker in workers]
    if any(statuses):
        sys.exit("A worker failed. The same command resumes.")


def report(entries: dict[str, dict[int, Entry]], references: list[Entry]) -> None:
    def row(budget: str, entry: Entry, ours: Entry | None) -> tuple[str, ...]:
        lead = in_points(ours["right"], entry["right"]) if ours and ours is not entry else ""
        speedup = f"{entry['speedup']:.1f}x" if entry["speedup"] else ""
        return budget, entry["name"], speedup, f"{np.mean(entry['right']):.3f}", lead

    rows = [row("", entry, None) for entry in references]
    for speedup, ours in entries["tinysearch"].items():
        rows += dict.fromkeys(row(f"{speedup}x", each[speedup], ours) for each in entries.values() if speedup in each)
    print_table(("Budget", "Model", "Speed-up", "Accuracy", "Our lead in points"), rows)
    rivals = [entries[name] for name in ("best distilled rival", "BERT-tiny", "the teacher, cut") if name in entries]
    strongest = [
        max((each[speedup]["right"] for each in rivals if speedup in each), key=sum)
        for speedup in entries["tinysearch"]
    ]
    lead = in_points(np.mean([each["right"] for each in entries["tinysearch"].values()], 0), np.mean(strongest, 0))
    print(f"\nMean lead over the distilled rival that tests best at each budget: {lead}")


def draw(title: str, entries: dict[str, dict[int, Entry]], references: list[Entry], axes: Axes) -> None:
    axes.set(title=title, xscale="log", xlabel="speed-up over BERT-base in fp32", ylabel="test accuracy")
    axes.xaxis.set_major_formatter("{x:g}x")
    for name, each in entries.items():
        points = [(entry["speedup"], np.mean(entry["right"])) for entry in each.values()]
        axes.plot(*zip(*points, strict=True), marker="o", label=name, linewidth=2.5 if name == "tinysearch" else 1)
    for entry, marker in zip(references, "*P.", strict=True):
        if entry["speedup"]:
            axes.plot(entry["speedup"], np.mean(entry["right"]), f"k{marker}", label=entry["name"])
        else:
            axes.axhline(float(np.mean(entry["right"])), color="grey", linestyle=":", label=entry["name"])


def main() -> None:
    parser = make_parser(__doc__, "accuracy")
    parser.add_argument("--only", choices=RULES, nargs="+", default=list(RULES))
    parser.add_argument("--one-core-each", action="store_true", help="train as many at once as there are cores")
    parser.add_argument("--train-only", action="store_true", help="time and print nothing")
    arguments = parser.parse_args()
    store = Store(arguments.out)
    cores = 1 if arguments.one_core_each else len(os.sched_getaffinity(0))
    if (first := store.once("cores each", lambda: cores)) != cores:
        sys.exit(f"{arguments.out} was begun with {first} cores for each contestant, not {cores}. Give another --out.")
    if arguments.one_core_each and not arguments.train_only:
        train_on_each_core()
    with Device(Serving()) as device:
        if not (path := arguments.out / "bert-base.onnx").exists():
            with atomic(path) as staging:
                staging.write_bytes(export_stock(untrained(BERT_BASE), ("fp32",), device)["fp32"].model)
        bert_base = Graph(path.read_bytes(), Backbone.vocabulary)
        contests = [Contest(name, RULES[name], arguments.data_dir, store, device, bert_base) for name in arguments.only]
        tasks: list[Callable[[], object]] = []
        for contest in contests:
            tasks += [*(make for each in contestants(contest).values() for make in each.values()), contest.references]
        work_through(tasks)
        if not arguments.train_only:
            figure = Figure(figsize=(5 * len(contests), 4.4), layout="constrained")
            for contest, axes in zip(contests, figure.subplots(1, len(contests), squeeze=False)[0], strict=True):
                publish(contest, axes)
            legend, columns = figure.axes[0].get_legend_handles_labels(), min(2 * len(contests), 4)
            figure.legend(*legend, loc="outside lower center", ncols=columns, frameon=False)
            figure.savefig(arguments.out / "accuracy.png", dpi=100)


if __name__ == "__main__":
    main()
