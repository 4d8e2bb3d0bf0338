"""The suite's steps that need a process of their own: fitting a rival, and scoring or timing any model.

The suite runs this with one thread for each library. The result is printed as JSON.
"""

import argparse
import json
import logging
import pickle
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from suite_files import FILES, Answer, File, Row, entity, shuffle_key

TIMED_TEXTS, WARM_UP_TEXTS, PASSES = 300, 20, 3


def scored(file: File, rows: Sequence[Row], answers: Sequence[Answer]) -> dict[str, Any]:
    truth = file.truth(rows)
    return {"score": file.score(truth, answers), "interval": file.interval(truth, answers)}


def timed(request: Callable[[tuple[str, ...]], object], rows: Sequence[Row]) -> list[list[float]]:
    """Time one text in each call, from the string to the answer. Every model gets the same rows, in passes."""
    ordered = sorted((row.texts for row in rows), key=shuffle_key)
    for texts in ordered[-WARM_UP_TEXTS:]:
        request(texts)

    def ms(texts: tuple[str, ...]) -> float:
        started = time.perf_counter()
        request(texts)
        return 1000 * (time.perf_counter() - started)

    return [list(map(ms, ordered[:TIMED_TEXTS])) for _ in range(PASSES)]


def as_answer(file: File, row: Row, prediction: Any) -> Answer:
    """Put an export's prediction in the form that is scored."""
    if file.kind == "multilabel":
        return list(prediction.labels)
    if file.kind != "tagging":
        return [prediction.label]
    # An export marks characters, but the labels and the CRF mark words. A word goes with its first character.
    starts = [word.start() for word in re.finditer(r"\S+", row.texts[0])]
    found = []
    for span in prediction.spans:
        if places := [place for place, start in enumerate(starts) if span.start <= start < span.end]:
            found.append(entity(span.label, places[0], places[-1]))
    return found


def export_at(file: File, folder: Path) -> Callable[[tuple[str, ...]], Any]:
    # This is imported here so that the rivals never depend on the program under test.
    import tinysearch

    model = tinysearch.load(folder)
    # A warning about each long text would be timed with it.
    logging.disable(logging.WARNING)
    return lambda texts: model.predict([texts if file.kind == "pair" else texts[0]])[0]


def score_export(file: File, out: Path, folder: str) -> dict[str, Any]:
    request, rows = export_at(file, Path(folder)), file.rows(out, "test")
    return scored(file, rows, [as_answer(file, row, request(row.texts)) for row in rows])


def time_export(file: File, out: Path, folder: str) -> list[list[float]]:
    return timed(export_at(file, Path(folder)), file.rows(out, "test"))


def rival_path(file: File, out: Path, name: str) -> Path:
    return out / "rivals" / f"{file.name}-{name}.pickle"


def fit_rival(file: File, out: Path, name: str) -> dict[str, Any]:
    # This is imported here so that an export is timed with nothing else loaded.
    from suite_rivals import affordable, fit

    started = time.process_time()
    train = affordable(name, file.rows(out, "train"))
    rival, rows = fit(name, file, train, out / "rivals"), file.rows(out, "test")
    (path := rival_path(file, out, name)).parent.mkdir(exist_ok=True)
    path.write_bytes(pickle.dumps(rival))
    result = scored(file, rows, rival.predict([row.texts for row in rows]))
    return {**result, "rows": len(train), "chosen": rival.chosen, "cpu_seconds": time.process_time() - started}


def time_rival(file: File, out: Path, name: str) -> list[list[float]]:
    rival = pickle.loads(rival_path(file, out, name).read_bytes())
    return timed(lambda texts: rival.predict([texts]), file.rows(out, "test"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    steps = {each.__name__: each for each in (fit_rival, time_rival, score_export, time_export)}
    parser.add_argument("step", choices=steps)
    parser.add_argument("file", choices=FILES)
    parser.add_argument("out", type=Path, help="the suite's output folder")
    parser.add_argument("model", help="a rival's name, or an export's folder")
    arguments = parser.parse_args()
    print(json.dumps(steps[arguments.step](FILES[arguments.file], arguments.out, arguments.model)))


if __name__ == "__main__":
    main()
