"""Examples per second in our training loop and in transformers' Trainer, on one epoch of the same rows.

Both get the same model, precision and number of steps, dynamic padding and frozen word embeddings.
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import transformers

from harness import FILES, MINILM, SST2_TEACHER, Store, make_parser, print_table
from tinysearch.config.clock import Allowance
from tinysearch.dataset.reading import ReadOptions, read_dataset
from tinysearch.model.pretrained import load_pretrained
from tinysearch.model.tokenizer import load_tokenizer
from tinysearch.runtime.batches import group_by_length
from tinysearch.tasks import TaskSpec, task_for
from tinysearch.tasks.examples import Examples
from tinysearch.tokenization import cutting_at, encode
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.loop import TrainerConfig
from tinysearch.training.objectives import LabelledRows
from tinysearch.training.task_trainer import TaskTrainer

ROWS = {MINILM: 2000, SST2_TEACHER: 1000}
ROUNDS = 2
SAMPLINGS = ("random", "group_by_length")


def ours(model: str, rows: Examples) -> tuple[float, LabelledRows, Accelerator, int]:
    loaded, task = load_pretrained(model), task_for(TaskSpec("classification", "accuracy", ("0", "1")))
    accelerator = Accelerator.choose("cpu", loaded.encoder.architecture.hidden)
    encoded = encode(cutting_at(load_tokenizer(model).backend_tokenizer, 128), task, rows.texts)
    labelled = LabelledRows(
        encoded, task.targets(rows.texts, rows.labels or ()), np.full((len(rows), 2), np.nan, np.float32)
    )
    steps = len(group_by_length(np.arange(len(rows)), encoded.windows.lengths, accelerator.token_budget))
    trainer = TaskTrainer(
        accelerator=accelerator, training=labelled, validation=labelled.leading(1), config=TrainerConfig()
    )
    started = time.perf_counter()
    trainer.fit("Ours", loaded.encoder, Allowance(steps=steps), rate=2e-5)
    return time.perf_counter() - started, labelled, accelerator, steps


def theirs(name: str, labelled: LabelledRows, bf16: bool, steps: int, sampling: str) -> float:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    model.get_input_embeddings().requires_grad_(False)
    rows = [
        {"input_ids": ids.tolist(), "label": int(label)}
        for ids, label in zip(labelled.tokens.ids, labelled.targets, strict=True)
    ]
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=-(-len(rows) // steps),
            learning_rate=2e-5,
            use_cpu=True,
            bf16=bf16,
            train_sampling_strategy=sampling,
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
        )
        collator = transformers.DataCollatorWithPadding(transformers.AutoTokenizer.from_pretrained(name))
        trainer = transformers.Trainer(model, arguments, collator, rows)
        trainer.remove_callback(transformers.PrinterCallback)
        started = time.perf_counter()
        trainer.train()
        return time.perf_counter() - started


def measure(model: str, path: Path) -> dict[str, float]:
    examples = read_dataset(path, ReadOptions()).examples
    rows = examples.take(np.random.default_rng(0).permutation(len(examples))[: ROWS[model]].tolist())
    seconds: dict[str, list[float]] = {name: [] for name in ("ours", *SAMPLINGS)}
    for _ in range(ROUNDS):
        our_seconds, labelled, accelerator, steps = ours(model, rows)
        seconds["ours"].append(our_seconds)
        for sampling in SAMPLINGS:
            seconds[sampling].append(theirs(model, labelled, accelerator.bf16, steps, sampling))
    return {name: len(rows) / statistics.fmean(times) for name, times in seconds.items()} | {"bf16": accelerator.bf16}


def main() -> None:
    arguments = make_parser(__doc__, "training-speed").parse_args()
    store, rows = Store(arguments.out), []
    for model in ROWS:
        rates = store.once(model, measure, model, arguments.data_dir / FILES["sst2"][0])
        others = (f"{rates[name]:.0f} ({rates['ours'] / rates[name]:.2f}x)" for name in SAMPLINGS)
        rows.append((model, "bf16" if rates["bf16"] else "fp32", f"{rates['ours']:.0f}", *others))
    print_table(("Model", "Precision", "Ours", "Trainer (our lead)", "Trainer, grouped by length"), rows)


if __name__ == "__main__":
    main()
