"""What fewer bits for the word embeddings save and cost: SST-2 in 5 MB, and finished workdirs with no size limit."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from harness import SST2_TEACHER, Store, command, data_flags, make_parser, print_table


def exported(workdir: Path, *flags: object) -> dict[str, Any]:
    """From a copy, since an export leaves its record in the workdir."""
    with TemporaryDirectory() as scratch:
        copy = shutil.copytree(workdir, Path(scratch, "work"))
        return command("export", "--workdir", copy, "--out", Path(scratch, "export"), *flags)


def row(name: str, result: dict[str, Any]) -> tuple[object, ...]:
    size, ms = f"{result['size_bytes'] / 1e6:.2f} MB", f"{result['measured_ms']:.2f} ms"
    return name, result["precision"], result["word_bits"], size, f"{result['score']:.3f}", ms


def main() -> None:
    parser = make_parser(__doc__, "small-files")
    parser.add_argument("--workdirs", type=Path, nargs="+", default=[], help="compare these, and skip the 5 MB job")
    arguments = parser.parse_args()
    store, rows = Store(arguments.out), []
    for workdir in arguments.workdirs:
        packed = store.once(f"{workdir.name} auto", exported, workdir)
        plain = "--word-bits", 8 if packed["precision"] == "int8" else 32
        rows += [row(workdir.name, store.once(f"{workdir.name} plain", exported, workdir, *plain)), row("", packed)]
    if not arguments.workdirs:
        flags = ("--model", SST2_TEACHER, *data_flags(arguments.data_dir, "sst2"), "--time", "15m")
        places = ("--workdir", arguments.out / "work", "--out", arguments.out / "export")
        result = store.once(
            "5MB", command, "run", *flags, *places, "--seq-len", 128, "--latency", "10ms", "--max-size", "5MB"
        )
        print(f"{result['arch']}, from {result['student']}, in {result['seconds']:.0f} seconds.")
        rows.append(row("SST-2 in 5 MB", result))
    print_table(("Job", "Layers", "Word bits", "Size", "Test score", "Latency"), rows)


if __name__ == "__main__":
    main()
