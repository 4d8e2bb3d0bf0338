"""Checks that `run` keeps its --time on a file of very many rows, and on one of very long texts.

Both are made from the sentences of the suite's IMDb reviews, so only the times mean anything, and not the scores.
"""

import csv
import os
import random
import re
import shutil
import sys
from pathlib import Path
from typing import Any

from harness import Store, make_parser, print_table
from suite import HUNG_FACTOR, HUNG_SECONDS, checked_duration, seconds_in
from suite_files import FILES
from suite_process import first_time_cache, watch

# Each file's rows, and the fewest words in a row.
SIZES = {"many rows": (200_000, 1), "long texts": (1_200, 10_000)}


def write_file(path: Path, count: int, words: int) -> None:
    """Fill each row with sentences of one class, of which none repeats until all have been used."""
    sentences, chance = dict[str, list[str]](), random.Random(0)
    for row in FILES["imdb"].read(Path())[0]:
        sentences.setdefault(row.labels[0], []).extend(re.split(r"(?<=[.!?]) ", row.texts[0]))
    left: dict[str, list[str]] = {label: [] for label in sentences}
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("text", "label"))
        for label in chance.choices(list(sentences), k=count):
            text = list[str]()
            while len(text) < words:
                left[label] = left[label] or chance.sample(sentences[label], len(sentences[label]))
                text += left[label].pop().split()
            writer.writerow((" ".join(text), label))


def run(folder: Path, count: int, words: int, time: str) -> dict[str, Any]:
    # A run that was interrupted would resume from its workdir, and so have more than its time.
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    write_file(folder / "rows.csv", count, words)
    line = [sys.executable, "-m", "tinysearch", "run", "--data", "rows.csv", "--latency", "3ms", "--time", time]
    environment = {**os.environ, "XDG_CACHE_HOME": str(first_time_cache(folder / "cache"))}
    return watch([*line, "--json"], folder, environment, HUNG_FACTOR * seconds_in(time) + HUNG_SECONDS)


def main() -> None:
    parser = make_parser(__doc__, "deadline", needs_data=False)
    parser.add_argument("--time", type=checked_duration, default="2m")
    arguments = parser.parse_args()
    store, rows = Store(arguments.out.resolve()), []
    for name, (count, words) in SIZES.items():
        step = f"{name} {arguments.time}"
        ran = store.once(step, run, store.folder / step.replace(" ", "-"), count, words, arguments.time)
        seconds = (f"{ran[each]:.0f} s" for each in ("seconds", "silence_seconds"))
        rows.append((name, f"{count:,}", ran["exit_code"], *seconds, f"{ran['peak_bytes'] / 1e9:.1f} GB"))
    print_table(("File", "Rows", "Exit code", "Wall time", "Silence", "Memory"), rows)


if __name__ == "__main__":
    main()
