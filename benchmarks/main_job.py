"""The main job on SST-2 and Banking77, run as a user would: accuracy, latency, wall time and memory."""

import statistics
import subprocess
import sys
import time
from typing import Any

from harness import MINILM, SST2_TEACHER, Store, command, data_flags, make_parser, print_table, time_separately
from tinysearch.units import format_bytes, format_ms, format_seconds


def time_help() -> float:
    def once() -> float:
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "tinysearch", "--help"], capture_output=True, check=True)
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(9))


def main() -> None:
    parser = make_parser(__doc__, "main-job")
    parser.add_argument("--only", choices=("sst2", "banking77"))
    arguments = parser.parse_args()
    store, out = Store(arguments.out), arguments.out
    sst2, banking = ("--workdir", out / "sst2"), ("--workdir", out / "banking77")
    jobs: dict[str, list[tuple[object, ...]]] = {
        "sst2-20ms": [
            ("train", *sst2, "--model", SST2_TEACHER, *data_flags(arguments.data_dir, "sst2"), "--time", "10m"),
            ("profile", *sst2, "--device", "cpu"),
            ("search", *sst2, "--latency", "20ms"),
            ("finetune", *sst2, "--time", "3m"),
            ("export", *sst2, "--out", out / "sst2-20ms"),
        ],
        "sst2-5ms": [
            ("search", *sst2, "--latency", "5ms"),
            ("finetune", *sst2, "--time", "3m"),
            ("export", *sst2, "--out", out / "sst2-5ms"),
        ],
        "banking77-5ms": [
            (
                *("run", *banking, "--model", MINILM, *data_flags(arguments.data_dir, "banking77")),
                *("--latency", "5ms", "--time", "15m", "--out", out / "banking77-5ms"),
            )
        ],
    }
    stages: dict[str, dict[str, Any]] = {}
    exports = []
    for job, commands in jobs.items():
        if job.startswith(arguments.only or ""):
            done = {f"{job} {line[0]}": store.once(f"{job} {line[0]}", command, *line) for line in commands}
            stages |= done
            seconds = sum(stage["seconds"] for stage in done.values())
            exports.append((job, [*done.values()][-1], store.once(f"{job} timed", time_separately, out / job), seconds))

    print_table(
        ("Job", "Accuracy", "Teacher", "Latency", "Timed separately", "Teacher's latency", "Size", "Wall time"),
        (
            (
                *(job, f"{result['score']:.3f}", f"{result['teacher_score']:.3f}"),
                *map(format_ms, (result["measured_ms"], separate_ms, result["teacher_ms"])),
                *(format_bytes(result["size_bytes"]), format_seconds(seconds)),
            )
            for job, result, separate_ms, seconds in exports
        ),
    )
    rows = [
        (name, format_seconds(each["seconds"]), f"{each['peak_bytes'] / 1e9:.1f} GB") for name, each in stages.items()
    ]
    print_table(
        ("Command", "Wall time", "Peak memory"), [*rows, ("--help", f"{store.once('help', time_help):.2f}s", "")]
    )


if __name__ == "__main__":
    main()
