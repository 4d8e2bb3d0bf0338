"""How well a default profile predicts unseen architectures, beside a FLOPs line and AutoTinyBERT's MLP."""

import itertools
import random
import statistics
from collections.abc import Callable
from pathlib import Path

from harness import Store, command, make_parser, print_table
from tinysearch.architectures import Architecture, Attention, Head, Layer, ModelSpec, Precision, Recipe, Space
from tinysearch.architectures.backbone import PRECISIONS
from tinysearch.architectures.space import log_uniform
from tinysearch.graph.costs import multiply_adds
from tinysearch.profiling.mlp import MlpPredictor
from tinysearch.profiling.pricing import Profile
from tinysearch.profiling.profiler import Profiler
from tinysearch.study.unscored import BERT_BASE
from tinysearch.workdir import Workdir
from tinysearch_latency import Device, FitErrors, Predictor, Serving, Terms

RANGE_MS = (0.5, 100.0)
SERVINGS = [Serving("cpu", *each) for each in itertools.product((1, 2), (1, 8), (128, 32))]
SHALLOW = Serving(batch=2, seq_len=80)
RERANKER, RERANKER_TIME = Serving(batch=32, seq_len=256), "60s"
COLUMNS = ("Timed again", "Ours", "FLOPs line", "MLP")


def flags(serving: Serving) -> tuple[object, ...]:
    return "--threads", serving.threads, "--batch", serving.batch, "--seq-len", serving.seq_len


def unseen(
    profile: Profile, precision: Precision, rng: random.Random, range_ms: tuple[float, float]
) -> tuple[ModelSpec, Architecture]:
    """A shape as a search of BERT-base would make it, sized to a random latency."""
    while True:
        spec, ms = ModelSpec(head=Head(pooling=rng.choice(("first", "mean")))), log_uniform(rng, *range_ms)
        space = Space(spec, BERT_BASE)
        hidden, head_size = rng.choice(space.hidden_sizes), rng.choice(space.head_sizes)
        recipe = Recipe(hidden, head_size, rng.randint(2, 12), "first", log_uniform(rng, 0.5, 2.5), rng.uniform(-1, 1))
        shape = space.grow(recipe, lambda each, spec=spec, ms=ms: profile.predict(spec, each, precision) <= ms)  # type: ignore[misc]
        if 0.8 * ms <= profile.predict(spec, shape, precision) <= ms:
            return spec, shape


def shallow(index: int, rng: random.Random) -> tuple[ModelSpec, Architecture]:
    """One layer of any size, or for every fourth, none."""
    hidden, pooling = rng.choice((128, 256, 384, 768)), "first" if index % 4 == 1 else "mean"
    layer = Layer(0, Attention(rng.randint(1, hidden // 32), 32), 32 * rng.randint(1, hidden // 8))
    return ModelSpec(head=Head(pooling=pooling)), Architecture(hidden, (layer,) if index % 4 else ())  # type: ignore[arg-type]


def flops_line(profile: Profile, precision: Precision) -> Callable[[Terms], float]:
    def line(terms: Terms) -> Terms:
        return {"runs": 1.0, "work": multiply_adds(terms)}

    fitted = Predictor.fit([(line(terms), ms) for terms, ms in profile.probes().timings(precision)])
    return lambda terms: fitted.predict(line(terms))


def measure(
    workdir: Path, serving: Serving, precision: Precision, count: int, range_ms: tuple[float, float] | None
) -> dict[str, list[float]]:
    """Each shape is timed in two separate passes, in turns with the reference graph. No range means shallow."""
    with Device(serving) as device:
        profiler, rng = Profiler(Workdir(workdir), device), random.Random(f"{serving} {precision}")
        profile = Profile.read(profiler.profile.path)
        shapes = [unseen(profile, precision, rng, range_ms) if range_ms else shallow(at, rng) for at in range(count)]
        passes = [[profiler.entry(*each, precision) for each in shapes] for _ in range(2)]
    first, again = ([each.ms * profile.table.usual_reference_ms / each.reference_ms for each in one] for one in passes)
    line, network = flops_line(profile, precision), MlpPredictor(profile.probes(), precision)
    return {
        "ms": first,
        "Timed again": again,
        "Ours": [profile.predict(*each, precision) for each in shapes],
        "FLOPs line": [line(entry.terms) for entry in passes[0]],
        "MLP": [network.predict(shape, entry.terms) for (_, shape), entry in zip(shapes, passes[0], strict=True)],
    }


def cells(runs: list[dict[str, list[float]]]) -> list[str]:
    timed = [ms for run in runs for ms in run["ms"]]
    errors = (FitErrors.between([ms for run in runs for ms in run[name]], timed) for name in COLUMNS)
    return [str(len(timed)), *(f"{each.mean:.1%} ({each.within_10_percent:.0%})" for each in errors)]


def main() -> None:
    parser = make_parser(__doc__, "prediction", needs_data=False)
    parser.add_argument("--shapes", type=int, default=8, help="for each precision and set of serving settings")
    parser.add_argument("--shallow", action="store_true", help="only shapes of one layer or none")
    arguments = parser.parse_args()
    store, workdir = Store(arguments.out), arguments.out / "work"

    def run(
        serving: Serving, count: int, range_ms: tuple[float, float] | None, *more: str
    ) -> tuple[float, list[dict[str, list[float]]]]:
        made = store.once(f"profile {serving}", command, "profile", "--workdir", workdir, *flags(serving), *more)
        return made["seconds"], [
            store.once(f"{serving} {each}", measure, workdir, serving, each, count, range_ms) for each in PRECISIONS
        ]

    headers = ("Threads", "Batch", "Tokens", "Profile", "Shapes", *COLUMNS)
    print("\nMean error, and in brackets the share within 10%.")
    if arguments.shallow:
        seconds, runs = run(SHALLOW, 2 * arguments.shapes, None)
        print_table(headers, [(*flags(SHALLOW)[1::2], f"{seconds:.0f}s", *cells(runs))])
        return
    results = {serving: run(serving, arguments.shapes, RANGE_MS) for serving in SERVINGS}
    rows = [(*flags(serving)[1::2], f"{seconds:.0f}s", *cells(runs)) for serving, (seconds, runs) in results.items()]
    mean_seconds = statistics.fmean(seconds for seconds, _ in results.values())
    for index, precision in enumerate(PRECISIONS):
        rows.append(
            (f"all, {precision}", "", "", f"{mean_seconds:.0f}s", *cells([runs[index] for _, runs in results.values()]))
        )
    seconds, runs = run(RERANKER, 4, (100.0, 1000.0), "--time", RERANKER_TIME)
    rows.append((*flags(RERANKER)[1::2], f"{seconds:.0f}s of {RERANKER_TIME}", *cells(runs)))
    print_table(headers, rows)


if __name__ == "__main__":
    main()
