"""`predict` against the tokenizer plus the bare graph, on a file's own texts: one at a time, and 32 at a time."""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# This turns off onnxruntime's telemetry, which has to come before its import.
import tinysearch

# isort: split
import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from harness import print_table
from tinysearch.dataset.reading import ReadOptions, read_rows

ROWS, ROUNDS = 320, 5
FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


def bare(folder: Path, threads: int) -> Callable[[list[Any]], object]:
    """The least that anyone would write. It pads a batch, and decodes nothing."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    tokenizer, names = Tokenizer.from_file(str(folder / "tokenizer.json")), [each.name for each in session.get_inputs()]
    wanted = [each.name for each in session.get_outputs() if each.name != "last_hidden_state"]

    def run(texts: list[Any]) -> object:
        rows = tokenizer.encode_batch(texts)
        return session.run(wanted, {name: np.array([getattr(row, FIELDS[name]) for row in rows]) for name in names})

    return run


def compare(folder: Path, data: Path, size: int) -> tuple[object, ...]:
    model = tinysearch.load(folder)
    reading = ReadOptions(task=model.task.name, labelled=False, like=model.export.manifest.columns)
    texts = [row if row[1:] else row[0] for row in read_rows(data, reading).examples.texts[:ROWS]]
    calls, times = (bare(folder, model.folder.threads), model.predict), list[list[float]]()
    for turn in range(ROUNDS):
        # Each batch goes to both in turn, so that a slow spell of the machine falls on both.
        for start in range(0, len(texts), size):
            times.append([0.0, 0.0])
            for at in (turn % 2, 1 - turn % 2):
                started = time.perf_counter()
                calls[at](texts[start : start + size])
                times[-1][at] = 1000 * (time.perf_counter() - started)
    medians = (f"{statistics.median(each):.2f} ms" for each in zip(*times, strict=True))
    ratio = statistics.median(ours / plain for plain, ours in times)
    return folder.name, model.task.name, model.folder.precision, size, *medians, f"{ratio:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", type=Path, nargs="+", metavar="EXPORT FILE", help="any number of such pairs")
    jobs = parser.parse_args().jobs
    rows = [compare(*job, size) for job in zip(jobs[::2], jobs[1::2], strict=True) for size in (1, 32)]
    print_table(("Export", "Task", "Precision", "Rows", "Bare", "`predict`", "Ratio"), rows)


if __name__ == "__main__":
    main()
