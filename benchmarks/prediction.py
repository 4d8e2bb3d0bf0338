"""How well one profile predicts unseen architectures at each length, beside a FLOPs line and AutoTinyBERT's MLP."""

import itertools
import random
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from harness import Store, command, make_parser, print_table
from tinysearch.architectures import Architecture, Attention, Head, Layer, ModelSpec, Precision, Recipe, Space
from tinysearch.architectures.backbone import PRECISIONS
from tinysearch.architectures.space import log_uniform
from tinysearch.errors import flag
from tinysearch.graph.costs import multiply_adds
from tinysearch.profiling.mlp import MlpPredictor
from tinysearch.profiling.pricing import Profile
from tinysearch.profiling.probes import Probe
from tinysearch.profiling.profiler import Profiler
from tinysearch.study.unscored import BERT_BASE
from tinysearch.workdir import Workdir
from tinysearch_latency import Device, FitErrors, Predictor, Serving, Terms

# The latencies to which shapes are sized, at each length, for one row on one thread.
RANGES_MS = {8: (0.1, 10.0), 32: (0.2, 30.0), 128: (0.5, 60.0), 512: (3.0, 100.0)}
PASSES = 3
COLUMNS = ("Timed again", "Ours", "FLOPs line", "MLP")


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
    workdir: Path, serving: Serving, precision: Precision, count: int, is_shallow: bool
) -> dict[str, list[float]]:
    """Time each shape twice. As in a survey, a timing is the fastest of a few passes, scaled by the reference graph."""
    with Device(serving) as device:
        profiler, rng = Profiler(Workdir(workdir), device), random.Random(f"{serving} {precision}")
        profile = Profile.read(profiler.profile.path)
        profile.serving = serving
        least_ms, most_ms = (serving.batch * ms for ms in RANGES_MS[serving.seq_len])
        shapes = [
            shallow(at, rng) if is_shallow else unseen(profile, precision, rng, (least_ms, most_ms))
            for at in range(count)
        ]
        passes = [
            [profiler.entry(Probe(*each, serving.seq_len), precision) for each in shapes] for _ in range(2 * PASSES)
        ]
    fastest = (
        [min(each, key=lambda entry: entry.ms) for each in zip(*half, strict=True)]
        for half in (passes[:PASSES], passes[PASSES:])
    )
    first, again = ([each.ms * profile.table.fast_reference_ms / each.reference_ms for each in one] for one in fastest)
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
    parser.add_argument("--shapes", type=int, default=6, help="for each precision, length and kind of shape")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seq-len", type=int, default=128, help="where the survey puts the most probes")
    parser.add_argument("--probes", type=int, default=64, help="for each precision; 12 is a brief survey")
    arguments = parser.parse_args()
    names = ("threads", "batch", "seq_len", "probes")
    flags = [word for name in names for word in (flag(name), getattr(arguments, name))]
    store, name = Store(arguments.out), "-".join(map(str, flags[1::2]))
    workdir, serving = arguments.out / f"work-{name}", Serving("cpu", arguments.threads, arguments.batch)
    made = store.once(f"profile {name}", command, "profile", "--workdir", workdir, *flags)

    rows = []
    for kind, is_shallow in (("2 to 12 layers", False), ("one layer or none", True)):
        runs = {}
        for seq_len, precision in itertools.product(RANGES_MS, PRECISIONS):
            settings = workdir, replace(serving, seq_len=seq_len), precision, arguments.shapes, is_shallow
            runs[seq_len, precision] = store.once(f"{name} {kind} {seq_len} {precision}", measure, *settings)
        rows += [(kind, each, "both", *cells([runs[each, one] for one in PRECISIONS])) for each in RANGES_MS]
        rows += [(kind, "all", each, *cells([runs[one, each] for one in RANGES_MS])) for each in PRECISIONS]
    print(f"\nOne profile, made in {made['seconds']:.0f}s. Mean error, and in brackets the share within 10%.")
    print_table(("Shape", "Tokens", "Precision", "Shapes", *COLUMNS), rows)


if __name__ == "__main__":
    main()
