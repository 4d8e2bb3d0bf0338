"""Accuracy against measured latency, for tinysearch and for what a user would do instead.

On 2 cores, SST-2 takes about an hour, and each of the others a quarter of that.
"""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from contest import Contest, Entry, Rules
from harness import MINILM, SST2_TEACHER, Store, make_parser, print_table
from intervals import in_points
from rivals import TEACHER
from stock import export_stock, untrained
from tinysearch.architectures import Backbone
from tinysearch.study.unscored import BERT_BASE
from tinysearch.units import format_seconds
from tinysearch.workdir import atomic
from tinysearch_latency import Device, Graph, Serving

RULES = {
    # This teacher has seen the validation rows, which would flatter its cuts in a rival's short trial.
    "sst2": Rules(SST2_TEACHER, 30, (15, 40, 150), (MINILM,)),
    "banking77": Rules(MINILM, 6, (60, 500), (TEACHER, MINILM)),
    "mrpc": Rules("sentence-transformers/all-MiniLM-L12-v2", 8, (15, 60), (TEACHER, MINILM)),
}
OURS = "tinysearch"


def publish(contest: Contest, axes: Axes) -> None:
    def timed(entry: Entry) -> Entry:
        return entry | {"speedup": contest.speedup(entry)}

    makers = {OURS: contest.ours, "best distilled cut": contest.best_cut, "BERT-tiny": contest.bert_tiny}
    entries = {
        name: {speedup: timed(entry) for speedup in contest.rules.speedups if (entry := make(speedup))}
        for name, make in makers.items()
    }
    references = [timed(entry) for entry in contest.references()]
    print(f"Each rival trained for {format_seconds(contest.rival_seconds)}.")
    report(entries, references)
    draw(f"{contest.name}, in {contest.rules.minutes} minutes", entries, references, axes)


def report_costs(name: str, result: dict[str, float]) -> None:
    print(f"{name} took {format_seconds(result['seconds'])} and {result['peak_bytes'] / 1e9:.1f} GB.")


def report(entries: dict[str, dict[int, Entry]], references: list[Entry]) -> None:
    def row(budget: str, entry: Entry, ours: Entry | None) -> tuple[str, ...]:
        lead = in_points(ours["right"], entry["right"]) if ours and ours is not entry else ""
        speedup = f"{entry['speedup']:.1f}x" if entry["speedup"] else ""
        return budget, entry["name"], speedup, f"{np.mean(entry['right']):.3f}", lead

    rows = [row("", entry, None) for entry in references]
    for speedup, ours in entries[OURS].items():
        rows += [row(f"{speedup}x", each[speedup], ours) for each in entries.values() if speedup in each]
    print_table(("Budget", "Model", "Speed-up", "Accuracy", "Our lead in points"), rows)
    rivals = [each for name, each in entries.items() if name != OURS]
    strongest = [max((each[at]["right"] for each in rivals if at in each), key=sum) for at in entries[OURS]]
    lead = in_points(np.mean([each["right"] for each in entries[OURS].values()], 0), np.mean(strongest, 0))
    print(f"\nMean lead over the distilled rival that tests best at each budget: {lead}")


def draw(title: str, entries: dict[str, dict[int, Entry]], references: list[Entry], axes: Axes) -> None:
    axes.set(title=title, xscale="log", xlabel="speed-up over BERT-base in fp32", ylabel="test accuracy")
    axes.xaxis.set_major_formatter("{x:g}x")
    for name, each in entries.items():
        points = [(entry["speedup"], np.mean(entry["right"])) for entry in each.values()]
        axes.plot(*zip(*points, strict=True), marker="o", label=name, linewidth=2.5 if name == OURS else 1)
    for entry, marker in zip(references, "*P.", strict=True):
        if entry["speedup"]:
            axes.plot(entry["speedup"], np.mean(entry["right"]), f"k{marker}", label=entry["name"])
        else:
            axes.axhline(float(np.mean(entry["right"])), color="grey", linestyle=":", label=entry["name"])


def main() -> None:
    parser = make_parser(__doc__, "accuracy")
    parser.add_argument("--only", choices=RULES, nargs="+", default=list(RULES))
    parser.add_argument("--no-rivals", action="store_true")
    parser.add_argument("--further", type=int, metavar="SPEEDUP", help="also time a search for one more budget")
    arguments = parser.parse_args()
    store = Store(arguments.out)
    with Device(Serving()) as device:
        if not (path := arguments.out / "bert-base.onnx").exists():
            with atomic(path) as staging:
                staging.write_bytes(export_stock(untrained(BERT_BASE), ("fp32",), device)["fp32"].model)
        bert_base = Graph(path.read_bytes(), Backbone.vocabulary)
        figure = Figure(figsize=(5 * len(arguments.only), 4.4), layout="constrained")
        for name, axes in zip(arguments.only, figure.subplots(1, len(arguments.only), squeeze=False)[0], strict=True):
            contest = Contest(name, RULES[name], arguments.data_dir, store, device, bert_base)
            report_costs(f"\n{name}: `run`", contest.run)
            for each in contest.run["results"]:
                print(f"{each['path']}: {each['score']:.3f}, in {each['measured_ms'] / each['budget_ms']:.0%} of it.")
            if arguments.further:
                report_costs("A further `search`", contest.further_search(arguments.further))
            if not arguments.no_rivals:
                publish(contest, axes)
    if not arguments.no_rivals:
        legend, columns = figure.axes[0].get_legend_handles_labels(), min(3 * len(arguments.only), 6)
        figure.legend(*legend, loc="outside lower center", ncols=columns, frameon=False)
        figure.savefig(arguments.out / "accuracy.png", dpi=100)


if __name__ == "__main__":
    main()
