"""`evolve` from random weights on WikiText-2, against attention, convolution and AutoBERT-Zero's own backbone.

Every backbone is given the start's latency, trains from scratch for the same steps, and is fine-tuned on two tasks.
The evolutions and the timing need a quiet machine. Processes can share what follows them.
"""

import itertools
import json
import statistics
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from harness import MINILM, Store, command, make_parser, print_table, work_through
from levelling import Leveller
from suite_files import FILES
from tinysearch.architectures import Architecture, Convolution, Mixer
from tinysearch.architectures.notation import read_architecture
from tinysearch.config.clock import Allowance
from tinysearch.config.settings import Settings
from tinysearch.papers.general import GeneralSupernet
from tinysearch.pipeline.task_job import prepare_task_job
from tinysearch.supernet.job import JobConfig
from tinysearch.supernet.records import Supernet
from tinysearch.tasks import task_for
from tinysearch.tokenization import encode
from tinysearch.training.loop import TrainerConfig
from tinysearch.workdir import Workdir

START = Architecture.uniform(4, 128, 256, 4, 128)
LENGTH, TOKEN_BUDGET, RATE = 64, 512, 2e-3
SEEDS, CANDIDATES, CANDIDATE_STEPS = 3, 60, 100
# A rival trains at both rates, and keeps the one that validates better.
STEPS, RATES = 1200, (6e-4, RATE)
TASKS, TUNING_STEPS = ("sst2", "snips"), 500


def text_flags(data_dir: Path) -> tuple[object, ...]:
    """Give the flags for random weights, which take only the tokenizer and the configuration of the model."""
    files = ("--data", data_dir / "wikitext2/valid.txt", "--test", data_dir / "wikitext2/test.txt")
    return ("--model", MINILM, "--init", "random", "--objective", "mlm", "--max-length", LENGTH, *files)


def open_general(workdir: Path) -> GeneralSupernet:
    config = TrainerConfig(accelerator="cpu", token_budget=TOKEN_BUDGET)
    return GeneralSupernet(Supernet.required(Workdir(workdir)), config, None)


def evolve(store: Store, data_dir: Path, seed: int) -> dict[str, Any]:
    """Evolve within the start's own latency, which is timed first."""
    how = ("--arch", START, "--precision", "fp32", "--seq-len", LENGTH, "--workdir", store.folder / f"evolve-{seed}")
    budget = ("--latency", f"{command('bench', *how)['measured_ms']:.3f}ms", "--headroom", "0%")
    training = ("--steps", CANDIDATE_STEPS, "--token-budget", TOKEN_BUDGET, "--learning-rate", RATE)
    return command("evolve", *text_flags(data_dir), *how, *budget, *training, "--trials", CANDIDATES, "--seed", seed)


def with_ffn(shape: Architecture, units: int) -> Architecture:
    return replace(shape, layers=tuple(replace(each, ffn=units) for each in shape.layers))


def level(store: Store, evolved: dict[str, Architecture]) -> dict[str, Any]:
    """Give each backbone the FFN, or for the whole published one the width, with which it takes the start's time."""
    published = [each.mixer for each in read_architecture("autobert-zero-128").layers]
    mixers: dict[str, list[Mixer]] = {
        "convolution": [Convolution(4, 32, 7)] * len(START.layers),
        "published, first four layers": [replace(each, heads=4, head_size=32) for each in published if each],
    }
    shapes = {
        name: replace(START, layers=tuple(replace(a, mixer=b) for a, b in zip(START.layers, each, strict=False)))
        for name, each in mixers.items()
    }
    options = {name: [with_ffn(each, n) for n in range(16, 1025, 16)] for name, each in (shapes | evolved).items()}
    options["published, all twelve"] = [read_architecture(f"autobert-zero-{width}") for width in range(16, 129, 4)]
    with Leveller(open_general(store.folder / "evolve-0").spec, START, "fp32", LENGTH) as leveller:
        found = {"attention": (START, 1.0)} | {name: leveller.nearest(each) for name, each in options.items()}
    return {name: {"arch": shape.written, "latency": latency} for name, (shape, latency) in found.items()}


def pretrain(store: Store, data_dir: Path, shape: Architecture, rate: float) -> dict[str, Any]:
    workdir = store.folder / f"pretrained-{shape.key}-{rate}"
    training = ("--steps", STEPS, "--token-budget", TOKEN_BUDGET, "--learning-rate", rate, "--workdir", workdir)
    return command("finetune", *text_flags(data_dir), "--arch", json.dumps(shape.to_json()), *training) | {
        "workdir": str(workdir)
    }


def test_loss(workdir: str, shape: Architecture) -> float:
    loaded = open_general(Path(workdir))
    return loaded.judge_of("test").assess(loaded.best_weights(shape)[0], shape).loss


def tuned_scores(store: Store, model: str, task: str, pooling: str) -> list[tuple[float, float]]:
    """Fine-tune on the labels alone at each rate, and give the scores on the validation and test rows."""
    data, test = (FILES[task].path(store.folder, part) for part in ("train", "test"))
    job = prepare_task_job(Settings().for_tuning(model=model, data=data, test=test, pooling=pooling).select(JobConfig))
    trainer, shape, scorer, rows = (
        job.trainer(),
        job.encoder.architecture,
        task_for(job.problem.task_spec),
        job.rows.test,
    )
    encoded, targets, scores = (
        encode(job.tokenizer, scorer, rows.texts),
        scorer.targets(rows.texts, rows.labels or ()),
        [],
    )
    for rate in RATES:
        encoder = job.encoder.extract(shape)
        history = trainer.fit(task, encoder, Allowance(steps=TUNING_STEPS), rate=rate, new_head=True)
        outputs = encoded.gather(job.accelerator.outputs(encoder, shape, encoded.windows))
        scores.append((history.best.score, scorer.score(outputs, targets)))
    return scores


def main() -> None:
    parser = make_parser(__doc__, "evolution")
    parser.add_argument("--evolve-only", action="store_true", help="stop before the trainings that can be shared")
    arguments = parser.parse_args()
    store, data_dir = Store(arguments.out), arguments.data_dir
    runs = {
        f"evolved, seed {seed}": store.once(f"evolve {seed}", evolve, store, data_dir, seed) for seed in range(SEEDS)
    }
    evolved = {name: Architecture.from_json(each["arch"]) for name, each in runs.items()}
    backbones = store.once("levelled", level, store, evolved)
    for task in TASKS:
        store.once(f"rows {task}", FILES[task].prepare, data_dir, store.folder)
    if arguments.evolve_only:
        return

    def scores(name: str) -> list[float]:
        shape = Architecture.from_written(backbones[name]["arch"])
        rates = (RATE,) if name in runs else RATES
        trained = (store.once(f"pretrain {name} {rate}", pretrain, store, data_dir, shape, rate) for rate in rates)
        best = max(trained, key=lambda each: each["score"])
        loss = store.once(f"test {name}", test_loss, best["workdir"], shape)
        figures = [loss]
        for task in TASKS:
            # Attention also gets its default, the first token. Validation rows choose the pooling and the rate.
            poolings = ("mean",) if shape.mixes_locally or FILES[task].kind == "tagging" else ("mean", "first")
            tuned = (store.once(f"{task} {name} {x}", tuned_scores, store, best["path"], task, x) for x in poolings)
            figures.append(max(itertools.chain(*tuned), key=lambda each: each[0])[1])
        return figures

    work_through([partial(scores, name) for name in backbones])
    rows = []
    for name, backbone in backbones.items():
        loss, *by_task = scores(name)
        figures = (f"{each:.3f}" for each in (loss, *by_task, statistics.fmean(by_task)))
        seconds = f"{runs[name]['seconds']:.0f} s" if name in runs else ""
        rows.append((name, seconds, f"{backbone['latency']:.2f}x", *figures))
    print_table(("Backbone", "Search", "Latency", "Test loss", *TASKS, "Mean"), rows)
    print_table(("Backbone", "Shape"), ((name, Architecture.from_written(x["arch"])) for name, x in backbones.items()))


if __name__ == "__main__":
    main()
