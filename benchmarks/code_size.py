"""Counts the package's lines of Python, and the constants that steer a run."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1] / "tinysearch"
# The rest of the package reads files, builds and times graphs, or follows a paper.
STEERING = "pipeline", "study", "supernet", "teacher", "ngrams", "problem", "training", "verbs", "config/sizes.py"


def is_number(value: ast.expr) -> bool:
    """Say whether an expression holds numbers and nothing else."""
    parts = [each for each in ast.walk(value) if isinstance(each, ast.expr)]
    numbers = [each for each in parts if isinstance(each, ast.Constant) and type(each.value) in (int, float)]
    return bool(numbers) and all(
        each in numbers or isinstance(each, ast.Tuple | ast.BinOp | ast.UnaryOp) for each in parts
    )


def constants_in(source: str) -> int:
    """Count the names that a module binds to numbers."""
    bindings = (each for each in ast.parse(source).body if isinstance(each, ast.Assign) and is_number(each.value))
    return sum(isinstance(part, ast.Name) for each in bindings for part in ast.walk(each.targets[0]))


def main() -> None:
    sources = {path.relative_to(PACKAGE).as_posix(): path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}
    steering = (text for name, text in sources.items() if name.startswith(STEERING) and name != "verbs/evolve.py")
    print(f"{sum(len(text.splitlines()) for text in sources.values()):,} lines")
    print(f"{sum(map(constants_in, steering))} constants steer a run")


if __name__ == "__main__":
    main()
