"""Peak memory of training on a corpus, and on ten times as much. Then the throughput of the paper-scale presets."""

import time
from dataclasses import replace
from pathlib import Path

from harness import BERT_TINY, Store, command, make_parser, print_table
from tinysearch.config.settings import Settings
from tinysearch.units import format_bytes

COPIES = (3, 30)
TIMED_STEPS = 8


def train(text: bytes, copies: int, out: Path) -> dict[str, float]:
    with (path := out / f"corpus-{copies}.txt").open("wb") as file:
        file.writelines([text] * copies)
    result = command(
        "train",
        "--objective",
        "mlm",
        "--model",
        BERT_TINY,
        "--data",
        path,
        "--steps",
        10,
        "--workdir",
        out / f"work-{copies}",
    )
    return {"bytes": path.stat().st_size, "rows": result["rows"]["train"], "peak": result["peak_bytes"]}


def preset_cost(objective: str, corpus: Path, out: Path) -> dict[str, float]:
    """From steps of one chunk of two rows. BERT-base stands in for the teacher of its size."""
    # Imported here: a child process's peak memory starts from its parent's, and these load torch.
    from tinysearch.architectures.grid import space_named
    from tinysearch.config.clock import Allowance
    from tinysearch.config.resolve import resolve_settings
    from tinysearch.papers.text_job import prepare_text_job, text_trainer
    from tinysearch.supernet.job import JobConfig
    from tinysearch.workdir import Workdir

    settings = resolve_settings(
        {"config": f"autotinybert-{objective}", "data": corpus}, frozenset(Settings.model_fields), remember=False
    )
    settings = settings.model_copy(update={"teacher": None})
    job = prepare_text_job(workdir := Workdir(out / "presets"), settings.select(JobConfig))
    whole = text_trainer(workdir, job.student, job.tokenizer, job.teacher, job.accelerator, job.config.trainer)
    trainer = replace(whole, config=replace(whole.config, chunk_count=1, token_budget=256))
    encoder = job.encoder.extract(job.encoder.architecture)
    draw, started = space_named(objective, job.student.spec, encoder.architecture).draw, time.monotonic()
    trainer.fit(objective, encoder, Allowance(steps=TIMED_STEPS), rate=1e-4, draw=draw, watched=None)
    rate = TIMED_STEPS * trainer.token_budget / (time.monotonic() - started)
    return {"rate": rate, "tokens": (settings.steps or 0) * whole.config.chunk_count * whole.token_budget}


def main() -> None:
    arguments = make_parser(__doc__, "corpus-memory").parse_args()
    store, source = Store(arguments.out), arguments.data_dir / "wikitext2/valid.txt"
    runs = [store.once(f"{copies} copies", train, source.read_bytes(), copies, arguments.out) for copies in COPIES]
    print_table(
        ("Corpus", "Rows", "Peak memory"),
        ((format_bytes(run["bytes"]), f"{run['rows']:,}", format_bytes(run["peak"])) for run in runs),
    )
    costs = {name: store.once(name, preset_cost, name, source, arguments.out) for name in ("mlm", "kd")}
    print_table(
        ("Preset", "Tokens", "Tokens a second", "Estimate"),
        (
            (name, f"{each['tokens']:.2g}", f"{each['rate']:.0f}", f"{each['tokens'] / each['rate'] / 86400:,.0f} days")
            for name, each in costs.items()
        ),
    )


if __name__ == "__main__":
    main()
