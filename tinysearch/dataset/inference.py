"""Which task a file's rows are for, and whether a model could learn that task from them."""

import re
from collections import Counter
from collections.abc import Sequence

from tinysearch.dataset.examples import Examples, label_names
from tinysearch.dataset.labels import JOINER
from tinysearch.errors import first_few
from tinysearch.table import is_number, name_key, read_list, sample_of
from tinysearch.tasks import TASKS, Texts
from tinysearch.tasks.spec import TaskName

MOST_CLASSES = 10_000

_LIST = re.compile(r"\[(|[\d\s.]+|.*[,'\"].*)\]|\{.*:.*\}", re.DOTALL)
_ENTITY_TAGS = re.compile(r"(?:(?:O|[BIESLU]-\S+)(?: +|$)){2,}")
# Half-star ratings, 0 to 5, are still a fixed set of classes.
_MOST_FRACTIONAL_CLASSES = 11
_NEARLY_ALL = 0.8


def infer_task(texts: Texts, text_names: Sequence[str], cells: list[str] | None, hints: Sequence[TaskName]) -> TaskName:
    """`hints` are the tasks that the model's own head could serve, and `cells` the labels as the file has them."""
    has_queries = len(text_names) == 2 and 2 * len({row[0] for row in texts}) <= len(texts)
    if cells is None:
        possible = (hint for hint in hints if hint != "ranking" or has_queries)
        return next(possible, "embedding")
    filled = [cell for cell in cells if cell]
    names = label_names(filled)
    sample = [" ".join(read_list(cell) or [cell]) for cell in sample_of(filled)]
    if 2 * sum(_ENTITY_TAGS.fullmatch(tags) is not None for tags in sample) > len(sample):
        return "tagging"
    if names and _are_numbers(names) and not _are_number_lists(names):
        if has_queries and ("ranking" in hints or name_key(text_names[0]) == "query"):
            return "ranking"
        if "regression" in hints or _are_scores(names, len(filled)):
            return "regression"
        return "classification"
    return "multilabel" if _are_lists(names) else "classification"


def learning_fault(task: TaskName, examples: Examples) -> tuple[str, str] | None:
    """What keeps these labels from being learnt, and the cure."""
    labels = examples.labels or []
    names = label_names(TASKS[task].names_in(labels))
    shown = f"({first_few(names)})"
    if task == "classification":
        if _are_scores(names, len(labels)):
            return f"holds real-valued scores, not classes {shown}", "Give --task regression"
        if _are_lists(names) and (not _are_numbers(names) or _are_number_lists(names)):
            return f"holds lists of labels {shown}", "Give --task multilabel"
        if len(names) > max(_NEARLY_ALL * len(labels), 4):
            cure = "Give --task regression" if all(map(is_number, names)) else "Give each class several rows"
            return f"has {len(names):,} different values in {len(labels):,} rows {shown}", cure
    if len(names) > MOST_CLASSES:
        return f"has {len(names):,} classes, and the limit is {MOST_CLASSES:,}", "Merge the rare ones"
    if len(names) == 1 and task != "multilabel":
        return f"has a single class {shown}", "Add rows of at least one other class"
    if len(set(labels)) == 1 and task != "qa":
        return f"is the same in every row ({first_few(labels[:1])})", "Add rows with other labels"
    if task == "ranking":
        grades = Counter(
            query for query, _ in {(row[0], float(each)) for row, each in zip(examples.texts, labels, strict=True)}
        )
        if max(grades.values()) == 1:
            return "never differs within a query", "Give each query passages of different relevance"
    return None


def _are_numbers(names: Sequence[str]) -> bool:
    return all(is_number(name.replace(",", ".")) for name in names)


def _are_scores(names: Sequence[str], rows: int) -> bool:
    numbers = [name.replace(",", ".") for name in names]
    has_fractions = all(map(is_number, numbers)) and not all(float(number).is_integer() for number in numbers)
    return has_fractions and len(names) > max(1, min(_MOST_FRACTIONAL_CLASSES, rows / 2))


def _are_number_lists(names: Sequence[str]) -> bool:
    """Whether "1,12" means two labels and not a decimal: all such parts occur alone too, and they are no halves."""
    parts = [name.split(",") for name in names if "," in name]
    are_known = all(first != second and {first, second} <= {*names} for first, second in parts)
    return are_known and any(second not in ("0", "5") for _, second in parts)


def _are_lists(names: Sequence[str]) -> bool:
    """In brackets, or labels strung together, as in "joy,anger": they occur alone too, or in more than one place."""
    known, joined = set(names), [parts for name in names if len(parts := JOINER.split(name)) > 1]
    do_move = not {parts[0] for parts in joined}.isdisjoint(part for parts in joined for part in parts[1:])
    return any(map(_LIST.fullmatch, names)) or any(map(known.issuperset, joined)) or do_move
