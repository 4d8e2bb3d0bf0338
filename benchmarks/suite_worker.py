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

import numpy as np

from suite_files import FILES, Answer, File, Row, entity, shuffle_key

TIMED_TEXTS, WARM_UP_TEXTS, PASSES = 300, 20, 5
# A shared machine's slow spells last for seconds, so the passes go on for longer than that.
FEWEST_SECONDS = 10


def scored(file: File, rows: Sequence[Row], answers: Sequence[Answer]) -> dict[str, Any]:
    truth = file.truth(rows)
    return {"score": file.score(truth, answers), "interval": file.interval(truth, answers)}


def timed(request: Callable[[tuple[str, ...]], object], rows: Sequence[Row]) -> dict[str, float]:
    """Time one text in each call, from the string to the answer. Every model gets the same sample of the rows."""
    ordered = sorted((row.texts for row in rows), key=shuffle_key)
    for texts in ordered[-WARM_UP_TEXTS:]:
        request(texts)

    def ms(texts: tuple[str, ...]) -> float:
        started = time.perf_counter()
        request(texts)
        return 1000 * (time.perf_counter() - started)

    # As in a budget, a text's time is its median over several passes. Its least shows a shared machine at its quietest.
    passes, end = list[list[float]](), time.perf_counter() + FEWEST_SECONDS
    while len(passes) < PASSES or time.perf_counter() < end:
        passes.append(list(map(ms, ordered[:TIMED_TEXTS])))
    times, quiet = np.median(passes, axis=0), float(np.percentile(np.min(passes, axis=0), 95))
    median, high = np.percentile(times, (50, 95)).tolist()
    return {"mean": float(np.mean(times)), "median": median, "p95": high, "quiet_p95": quiet}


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


def measure_export(file: File, out: Path, folder: Path) -> dict[str, Any]:
    # This is imported here so that the rivals never depend on the program under test.
    import tinysearch

    model, rows = tinysearch.load(folder), file.rows(out, "test")
    # A warning about each long text would be timed with it.
    logging.disable(logging.WARNING)

    def request(texts: tuple[str, ...]) -> Any:
        return model.predict([texts if file.kind == "pair" else texts[0]])[0]

    requests = timed(request, rows)
    return {**scored(file, rows, [as_answer(file, row, request(row.texts)) for row in rows]), "requests": requests}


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


def time_rival(file: File, out: Path, name: str) -> dict[str, float]:
    rival = pickle.loads(rival_path(file, out, name).read_bytes())
    return timed(lambda texts: rival.predict([texts]), file.rows(out, "test"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=("fit", "time", "export"))
    parser.add_argument("file", choices=FILES)
    parser.add_argument("out", type=Path, help="the suite's output folder")
    parser.add_argument("model", help="a rival's name, or an export's folder")
    arguments = parser.parse_args()
    file = FILES[arguments.file]
    if arguments.step == "export":
        result = measure_export(file, arguments.out, Path(arguments.model))
    else:
        result = (fit_rival if arguments.step == "fit" else time_rival)(file, arguments.out, arguments.model)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
