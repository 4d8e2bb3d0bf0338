"""Fine-tuned models under budgets for the mean request, as multiples of BERT-base's speed on the same texts."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

import tinysearch
from harness import SST2_TEACHER, Store, command, make_parser, print_table
from suite_files import FILES
from suite_rivals import folds
from tinysearch.architectures import Head, ModelSpec, weight_shapes
from tinysearch.dataset.reading import ReadOptions, read_dataset
from tinysearch.graph.builder import build_graph
from tinysearch.profiling.workload import ms_of
from tinysearch.runtime.session import Runner
from tinysearch.runtime.tokenizer import SplitterV0
from tinysearch.study.unscored import BERT_BASE
from tinysearch.tasks import Texts
from tinysearch.units import format_seconds

TAGGER, SST2 = "dslim/bert-base-NER", FILES["sst2"]
SST2_SPEEDUPS, TAGGER_SPEEDUP = (15, 40, 150), 4
TIMED_TEXTS, PASSES = 300, 3
Answerer = Callable[[Texts], object]


def bert_base(tokenizer: str, head: Head) -> Answerer:
    """Tokenise and run BERT-base in fp32, as our own graph, which is faster than the usual tools'."""
    spec, rng = ModelSpec(head=head), np.random.default_rng(0)
    weights = {
        name: 0.02 * rng.standard_normal(each, np.float32) for name, each in weight_shapes(spec, BERT_BASE).items()
    }
    runner = Runner(build_graph(spec, BERT_BASE, weights, "fp32").model, cores=1)
    splitter = SplitterV0(Tokenizer.from_pretrained(tokenizer))
    return lambda texts: runner.run_all(splitter.tokens(texts), 1)


def time_requests(answerers: Sequence[Answerer], texts: Texts) -> list[list[float]]:
    """Give each one's mean and 95th percentile. They take turns, so that a slow spell falls on all of them."""
    sample = [texts[at] for at in np.random.default_rng(0).permutation(len(texts))[:TIMED_TEXTS]]
    times = np.empty((PASSES, len(answerers), len(sample)))
    for turn in range(PASSES):
        for part in np.array_split(np.arange(len(sample)), 6):
            for number, answer in enumerate(answerers):
                # The others have pushed this one out of the caches.
                answer([sample[part[-1]]])
                times[turn, number, part] = [ms_of(answer, [sample[at]]) for at in part]
    return [[float(each.mean()), float(np.percentile(each, 95))] for each in np.median(times, axis=0)]


def rows_for(job: str, results: dict[str, dict[str, Any]], base: Answerer, texts: Texts) -> list[tuple[str, ...]]:
    def answerer(path: str) -> Answerer:
        model = tinysearch.load(path)
        return lambda rows: model.predict(rows[0][0])

    (base_ms, _), *times = time_requests([base, *(answerer(each["path"]) for each in results.values())], texts)
    return [
        (
            job,
            budget,
            f"{result['score']:.3f} ({result['interval'][0]:.3f} to {result['interval'][1]:.3f})",
            f"{base_ms / mean:.1f}x",
            f"{mean:.2f} / {high:.2f}",
            "" if result["deferred"] is None else f"{result['deferred']:.0%}",
            format_seconds(result["seconds"]),
        )
        for (budget, result), (mean, high) in zip(results.items(), times, strict=True)
    ]


def hold_out_sentences(data_dir: Path, out: Path) -> tuple[Path, Path]:
    """Write training rows, and rows of a sentence's length to validate on, which share no phrase with them.

    A budget is held on validation rows, and most of the training file's are phrases far shorter than a request.
    """
    rows, paths = SST2.read(data_dir)[0], (out / "sst2-train.jsonl", out / "sst2-valid.jsonl")
    for path, places in zip(paths, next(folds(SST2, rows)), strict=True):
        lines = (json.dumps({"text": rows[at].texts[0], "label": rows[at].labels[0]}) + "\n" for at in places)
        path.write_text("".join(lines), encoding="utf-8")
    return paths


def sst2(data_dir: Path, out: Path, store: Store) -> list[tuple[str, ...]]:
    SST2.prepare(data_dir, out)
    (train, valid), test = hold_out_sentences(data_dir, out), SST2.path(out, "test")
    texts, base = read_dataset(test, ReadOptions()).examples.texts, bert_base("google-bert/bert-base-uncased", Head())
    sentences = read_dataset(valid, ReadOptions()).examples.texts
    base_ms = store.once("BERT-base on SST-2", lambda: time_requests([base], sentences)[0][0])
    budgets = ",".join(f"{base_ms / each:.3g}ms" for each in SST2_SPEEDUPS)
    files = "--data", train, "--valid", valid, "--test", test, "--workdir", out / "sst2-work", "--out", out / "sst2"
    limits = "--latency", budgets, "--percentile", "mean", "--time", "15m"
    run = store.once("sst2", command, "run", "--model", SST2_TEACHER, *files, *limits)
    results = zip(SST2_SPEEDUPS, run["results"], strict=True)
    return rows_for("SST-2", {f"{each}x": run | result for each, result in results}, base, texts)


def tagger(data_dir: Path, out: Path, store: Store) -> list[tuple[str, ...]]:
    train, test, workdir = out / "wnut-train.jsonl", out / "wnut-test.jsonl", out / "tagger-work"
    for name, path in ("wnut17train", train), ("emerging.dev", test):
        texts = read_dataset(data_dir / f"wnut17/{name}.conll", ReadOptions()).examples.texts
        path.write_text("".join(json.dumps({"text": row[0]}) + "\n" for row in texts), encoding="utf-8")
    flags = "--model", TAGGER, "--data", train, "--test", test, "--speedup", f"{TAGGER_SPEEDUP}x", "--time", "8m"
    run = store.once("tagger", command, "run", *flags, "--workdir", workdir, "--out", out / "tagger")
    uncut = "--arch", BERT_BASE.written, "--precision", "int8", "--workdir", workdir, "--out", out / "tagger-uncut"
    results = {f"{TAGGER_SPEEDUP}x": run, "uncut, in int8": store.once("uncut tagger", command, "export", *uncut)}
    return rows_for("WNUT-17", results, bert_base("google-bert/bert-base-cased", Head(9, "none", dense=None)), texts)


def main() -> None:
    parser, jobs = make_parser(__doc__, "speedups"), {"sst2": sst2, "tagger": tagger}
    parser.add_argument("--only", choices=jobs, nargs="+", default=list(jobs))
    arguments = parser.parse_args()
    store = Store(arguments.out)
    rows = [row for name in arguments.only for row in jobs[name](arguments.data_dir, arguments.out, store)]
    print_table(("Data", "Budget", "Score", "Speed-up", "Request, ms: mean / 95%", "Deferred", "Wall time"), rows)


if __name__ == "__main__":
    main()
