"""`predict` against the tokenizer plus the bare graph, on a file's own texts: one at a time, and 32 at a time."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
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

ROWS, ROUNDS = 320, 3
MOST_RATIO, MOST_MICROSECONDS = 1.1, 30
FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


def bare(folder: Path, threads: int) -> Callable[[list[Any]], object]:
    """The least that anyone would write. Like `predict`, it runs each text alone, but it decodes nothing."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    tokenizer, names = Tokenizer.from_file(str(folder / "tokenizer.json")), [each.name for each in session.get_inputs()]
    wanted = [each.name for each in session.get_outputs() if each.name != "last_hidden_state"]
    tokenizer.no_padding()

    def run(texts: list[Any]) -> object:
        rows = tokenizer.encode_batch(texts)
        return [session.run(wanted, {name: np.array([getattr(row, FIELDS[name])]) for name in names}) for row in rows]

    return run


def compare(folder: Path, data: Path) -> Iterator[tuple[object, ...]]:
    model = tinysearch.load(folder)
    reading = ReadOptions(task=model.task.name, labelled=False, like=model.export.manifest.columns)
    texts = [row if row[1:] else row[0] for row in read_rows(data, reading).examples.texts[:ROWS]]
    calls = bare(folder, model.folder.threads), model.predict
    for size in (1, 32):
        times, batches = list[list[float]](), [texts[start : start + size] for start in range(0, len(texts), size)]
        # Each batch goes to both in turn, so that a slow spell of the machine falls on both.
        for turn, batch in enumerate(batches * ROUNDS):
            times.append([0.0, 0.0])
            for at in (turn % 2, 1 - turn % 2):
                started = time.perf_counter()
                calls[at](batch)
                times[-1][at] = 1e6 * (time.perf_counter() - started) / len(batch)
        medians = (f"{statistics.median(each):,.0f}" for each in zip(*times, strict=True))
        ratio = statistics.median(ours / plain for plain, ours in times)
        extra = statistics.median(ours - plain for plain, ours in times)
        is_met = ratio <= MOST_RATIO or extra <= MOST_MICROSECONDS
        yield folder.name, model.task.name, size, *medians, f"{extra:+,.0f}", f"{ratio:.2f}", "yes" if is_met else "no"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", type=Path, nargs="+", metavar="EXPORT FILE", help="any number of such pairs")
    jobs = parser.parse_args().jobs
    rows = [row for job in zip(jobs[::2], jobs[1::2], strict=True) for row in compare(*job)]
    print_table(("Export", "Task", "Rows", "Bare, µs a row", "`predict`", "Extra", "Ratio", "Within the aim"), rows)


if __name__ == "__main__":
    main()
