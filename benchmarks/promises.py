"""Whether budgets hold: 20 searches of one supernet, each export timed by a separate script, then a slower device.

It uses the SST-2 workdir that main_job.py leaves.
"""

import shlex
import statistics
import sys
from pathlib import Path
from typing import Any

import numpy as np

from harness import Store, command, make_parser, print_table, time_separately
from tinysearch.units import format_bytes, format_ms

BUDGETS_MS = np.geomspace(1, 50, 20).round(1).tolist()
THROTTLED_MS, THROTTLED_SHARE = 20.0, 0.25


def search_and_time(workdir: Path, out: Path, ms: float, trials: int, *device: object) -> dict[str, Any]:
    found = command("search", "--workdir", workdir, "--latency", f"{ms}ms", "--trials", trials, *device)
    exported = command("export", "--workdir", workdir, "--out", out, "--overwrite")
    return {
        "measured_ms": exported["measured_ms"],
        "size_bytes": exported["size_bytes"],
        "score": found["score"],
        "separate_ms": [] if "--via" in device else [time_separately(out, seconds=2) for _ in range(3)],
    }


def main() -> None:
    parser = make_parser(__doc__, "promises", needs_data=False)
    parser.add_argument("--workdir", type=Path, default=Path("benchmark-runs/main-job/sst2"))
    parser.add_argument("--trials", type=int, default=8, help="few will do, since accuracy is not the question")
    arguments = parser.parse_args()
    store, out = Store(arguments.out), arguments.out / "export"

    def run(name: str, ms: float, *device: object) -> Any:
        return store.once(name, search_and_time, arguments.workdir, out, ms, arguments.trials, *device)

    rows = []
    for ms in BUDGETS_MS:
        result = run(f"{ms}ms", ms, "--device", "cpu")
        separate = result["separate_ms"]
        timings = (*map(format_ms, (result["measured_ms"], statistics.median(separate))),)
        shares = (f"{statistics.median(separate) / ms:.0%}", f"{max(separate) / min(separate) - 1:.0%}")
        rows.append((format_ms(ms), *timings, *shares, f"{result['score']:.3f}"))
    print_table(("Budget", "Measured", "Timed separately", "Of budget", "Noise", "Validation"), rows)

    throttle = shlex.join([sys.executable, str(Path(__file__).with_name("throttle.py")), str(THROTTLED_SHARE)])
    devices = {"as it is": ("--device", "cpu"), f"{THROTTLED_SHARE:.0%} of the time": ("--via", throttle)}
    results = {name: run(f"CPU {name}", THROTTLED_MS, *device) for name, device in devices.items()}
    print_table(
        (f"CPU, for {format_ms(THROTTLED_MS)}", "Measured", "Size", "Validation"),
        (
            (name, format_ms(each["measured_ms"]), format_bytes(each["size_bytes"]), f"{each['score']:.3f}")
            for name, each in results.items()
        ),
    )


if __name__ == "__main__":
    main()
