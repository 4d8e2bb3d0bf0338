"""Whether budgets hold: 20 searches of one supernet, each export timed by a separate script, then a slower device.

The supernet is DistilBERT's, trained briefly on a few SST-2 rows, since accuracy is not the question.
"""

import shlex
import statistics
import sys
from pathlib import Path
from typing import Any

import numpy as np

import tinysearch
from harness import FILES, SST2_TEACHER, Store, command, make_parser, print_table, time_separately
from tinysearch.units import format_bytes, format_ms

BUDGETS_MS = np.geomspace(1, 50, 20).round(1).tolist()
THROTTLED_MS, THROTTLED_SHARE = 20.0, 0.25


def search_and_time(workdir: Path, out: Path, ms: float, trials: int, via: str | None) -> dict[str, Any]:
    found = tinysearch.search(workdir=workdir, latency=f"{ms}ms", trials=trials, device="cpu", via=[via] if via else [])
    exported = tinysearch.export(workdir=workdir, out=out, overwrite=True)
    return {
        "measured_ms": exported.measured_ms,
        "size_bytes": exported.size_bytes,
        "score": found.score,
        "slowest_finalist_ms": max(each.measured_ms or 0 for each in found.finalists),
        "separate_ms": [] if via else [time_separately(out, seconds=1) for _ in range(3)],
    }


def main() -> None:
    parser = make_parser(__doc__, "promises")
    parser.add_argument("--trials", type=int, default=4)
    arguments = parser.parse_args()
    store, out = Store(arguments.out), arguments.out / "export"
    workdir, rows_file = arguments.out / "work", arguments.out / "rows.tsv"
    rows_file.write_bytes(
        b"".join((arguments.data_dir / FILES["sst2"][1]).read_bytes().splitlines(keepends=True)[:400])
    )
    store.once(
        "supernet",
        command,
        "train",
        "--workdir",
        workdir,
        "--model",
        SST2_TEACHER,
        "--data",
        rows_file,
        "--steps",
        30,
        "--no-augment",
    )

    def run(name: str, ms: float, via: str | None = None) -> Any:
        return store.once(name, search_and_time, workdir, out, ms, arguments.trials, via)

    rows = []
    for ms in BUDGETS_MS:
        result = run(f"{ms}ms", ms)
        separate = result["separate_ms"]
        timings = (*map(format_ms, (result["measured_ms"], statistics.median(separate))),)
        shares = (f"{statistics.median(separate) / ms:.0%}", f"{max(separate) / min(separate) - 1:.0%}")
        rows.append((format_ms(ms), *timings, *shares, f"{result['slowest_finalist_ms'] / ms:.0%}"))
    print_table(("Budget", "Measured", "Timed separately", "Of budget", "Noise", "Slowest finalist"), rows)

    throttle = shlex.join([sys.executable, str(Path(__file__).with_name("throttle.py")), str(THROTTLED_SHARE)])
    devices = {"as it is": None, f"{THROTTLED_SHARE:.0%} of the time": throttle}
    results = {name: run(f"CPU {name}", THROTTLED_MS, device) for name, device in devices.items()}
    print_table(
        (f"CPU, for {format_ms(THROTTLED_MS)}", "Measured", "Size", "Validation"),
        (
            (name, format_ms(each["measured_ms"]), format_bytes(each["size_bytes"]), f"{each['score']:.3f}")
            for name, each in results.items()
        ),
    )


if __name__ == "__main__":
    main()
