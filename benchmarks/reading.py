"""Time and peak memory to read and tokenise a generated CSV, at two sizes, each in its own process."""

import argparse
import csv
import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from huggingface_hub import hf_hub_download

from harness import MINILM, print_table
from tinysearch.dataset.reading import ReadOptions, read_dataset
from tinysearch.tokenization import cutting_at, read_tokenizer, tokenize


def write_rows(path: Path, rows: int, words: list[str]) -> None:
    """Texts of 5 to 35 words, a third of them with a comma, so that they are quoted."""
    random = Random(0)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text", "label"])
        for row in range(rows):
            text = " ".join(random.choices(words, k=random.randint(5, 35)))
            writer.writerow([row, text if row % 3 else f"well, {text}", f"class {random.randrange(10)}"])


def measure(path: Path, tokenizer_file: Path) -> list[float]:
    """Seconds to read, seconds to tokenise, and the peak in MB."""
    tokenizer = cutting_at(read_tokenizer(tokenizer_file, "Download it again."), 128)
    started = time.monotonic()
    examples = read_dataset(path, ReadOptions()).examples
    read = time.monotonic()
    tokenize(tokenizer, examples.texts)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return [read - started, time.monotonic() - read, peak / 1e6]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=[100_000, 1_000_000], metavar=("FEW", "MANY"))
    parser.add_argument("--measure", type=Path, nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(*arguments.measure)))
        return

    tokenizer_file = Path(hf_hub_download(MINILM, "tokenizer.json"))
    vocabulary = read_tokenizer(tokenizer_file, "Download it again.").get_vocab()
    words = sorted(word for word in vocabulary if word.isascii() and word.isalpha())
    table, totals = [], []
    with TemporaryDirectory() as folder:
        for rows in arguments.rows:
            write_rows(path := Path(folder) / "rows.csv", rows, words)
            output = subprocess.check_output([sys.executable, __file__, "--measure", path, tokenizer_file])
            reading, tokenising, peak = json.loads(output)
            totals.append(reading + tokenising)
            figures = (path.stat().st_size / 1e6, reading, tokenising, totals[-1], peak)
            table.append([f"{rows:,}", *(f"{figure:,.1f}" for figure in figures)])
    print_table(["rows", "file MB", "read s", "tokenise s", "total s", "peak MB"], table)
    few, many = arguments.rows
    print(f"\n{many / few:.1f} times the rows took {totals[1] / totals[0]:.1f} times as long.")


if __name__ == "__main__":
    main()
