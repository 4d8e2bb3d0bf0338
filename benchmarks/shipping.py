"""From a first model to one that ships: handing over, finding wrong labels, choosing rows to label, and explaining."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

import suite_rivals
import tinysearch
from harness import Store, command, make_parser, print_table
from suite_files import FILES, Row
from tinysearch.dataset.splits import HELD_OUT_SHARE, MOST_HELD_OUT
from tinysearch.runtime.words import words_and_tokens
from tinysearch.tasks.coverage import least_sureness

PRECISIONS = {"banking77": 0.98, "sst2": 0.95, "scicite": 0.9}
FLIPPED_SHARE, SUSPECTS, FIRST_ROWS, ADDED_ROWS, EXPLAINED_ROWS, REMOVED_WORDS = 0.05, 200, 5, 400, 300, 3
Line = tuple[object, ...]


@dataclass
class Jobs:
    data_dir: Path
    store: Store
    seeds: range
    time: str

    def rows(self, name: str, part: str) -> list[Row]:
        self.store.once(f"prepare {name}", FILES[name].prepare, self.data_dir, self.store.folder)
        return FILES[name].rows(self.store.folder, part)

    def write(self, name: str, rows: Iterable[Row], *, labelled: bool = True) -> Path:
        table = pd.DataFrame([(row.texts[0], row.labels[0]) for row in rows], columns=["text", "label"])
        table[["text", "label"] if labelled else ["text"]].to_csv(
            path := self.store.folder / f"{name}.csv", index=False
        )
        return path

    def run(self, name: str, file: str, rows: list[Row], *flags: object) -> dict[str, Any]:
        files = "--data", self.write(name, rows), "--test", FILES[file].path(self.store.folder, "test")
        folders = "--workdir", self.store.folder / f"{name}-work", "--out", self.store.folder / name
        return dict(self.store.once(name, command, "run", *files, *folders, "--time", self.time, *flags))

    def handing_over(self, file: str, seed: int) -> dict[str, Any]:
        flags = "--min-precision", PRECISIONS[file], "--latency", "10ms", "--seed", seed
        return self.run(f"{file}-{seed}", file, self.rows(file, "train"), *flags)

    def precision(self) -> Iterator[Line]:
        rival = "TF-IDF's precision", "TF-IDF answers", "TF-IDF at best"
        yield "File", "Asked", "Seed", "Precision (95% interval)", "Answered", "At best", *rival
        for file, asked in PRECISIONS.items():
            for seed in self.seeds:
                result = self.handing_over(file, seed)
                share, precision = (result["rates"][each] for each in ("rows_answered", "precision_of_answers"))
                count = round(share * result["rows"])
                low, high = binomtest(round(precision * count), count).proportion_ci()
                theirs = self.store.once(f"rival {file}-{seed}", self._tfidf, file, seed)
                ours = f"{precision:.3f} ({low:.3f} to {high:.3f})", f"{share:.1%}"
                best = self.store.once(f"at best {file}-{seed}", self._at_best, file, result["path"])
                shares = (f"{each:.1%}" for each in theirs[1:])
                yield file, asked, seed, *ours, f"{best:.1%}", f"{theirs[0]:.3f}", *shares

    def _at_best(self, file: str, export: str) -> float:
        test = self.rows(file, "test")
        said: list[Any] = tinysearch.load(export).predict([row.texts for row in test])
        is_right = [next(iter(each.probabilities)) == row.labels[0] for each, row in zip(said, test, strict=True)]
        return _most_answered(np.array([each.score for each in said]), np.array(is_right), PRECISIONS[file])

    def _tfidf(self, name: str, seed: int) -> tuple[float, float, float]:
        """Give the suite's rival our rule for a threshold, on its margins, and as many rows to set it by."""
        file, rows, test = FILES[name], self.rows(name, "train"), self.rows(name, "test")
        if file.has_phrases:
            splits = list(suite_rivals.folds(file, rows))
            learnt, held = ([rows[at] for at in places] for places in splits[seed % len(splits)])
        else:
            rows, count = (
                random.Random(seed).sample(rows, len(rows)),
                min(int(HELD_OUT_SHARE * len(rows)), MOST_HELD_OUT),
            )
            learnt, held = rows[count:], rows[:count]
        rival: Any = suite_rivals.fit("TF-IDF", file, learnt, self.store.folder)

        def judged(some: Sequence[Row]) -> tuple[Any, Any]:
            margins = rival.head.margins(rival.features.transform([row.texts for row in some]))
            is_right = np.array(rival.head.classes)[margins.argmax(1)] == [row.labels[0] for row in some]
            return np.diff(np.sort(margins)[:, -2:])[:, 0], is_right

        least, (margins, is_right) = least_sureness(*judged(held), PRECISIONS[name]), judged(test)
        answered = is_right[margins >= (np.inf if least is None else least)]
        best = _most_answered(margins, is_right, PRECISIONS[name])
        return float(answered.mean()) if answered.size else 0.0, len(answered) / len(test), best

    def flipped(self) -> Iterator[Line]:
        yield (
            "Flipped",
            "Listed as likely wrong",
            f"Flipped among the first {SUSPECTS}",
            "Flipped that are listed",
            "Time",
        )
        rows, rng = self.rows("banking77", "train"), random.Random(0)
        names, flipped = {row.labels for row in rows}, set(rng.sample(range(len(rows)), int(FLIPPED_SHARE * len(rows))))
        for at in sorted(flipped):
            rows[at] = Row(rows[at].texts, rng.choice(sorted(names - {rows[at].labels})))
        folder, out = (
            self.run("flipped", "banking77", rows, "--latency", "10ms")["path"],
            self.store.folder / "review.csv",
        )
        flags = "--data", f"{folder}.csv", "--workdir", f"{folder}-work", "--out", out, "--overwrite"
        result = self.store.once("review", command, "review", folder, *flags)
        table, wrong = pd.read_csv(out), {(rows[at].texts[0].strip(), rows[at].labels[0]) for at in flipped}
        is_flipped = np.array([each in wrong for each in zip(table["text"], table["label"], strict=True)])
        found = is_flipped[:SUSPECTS].mean(), is_flipped[table["tinysearch_reason"].notna()].sum() / len(flipped)
        yield (
            len(flipped),
            result["reasons"]["likely wrong"],
            *(f"{each:.1%}" for each in found),
            f"{result['seconds']:.0f} s",
        )

    def labelling(self) -> Iterator[Line]:
        yield "Seed", f"{FIRST_ROWS} rows a class", f"{ADDED_ROWS} more at random", f"{ADDED_ROWS} more from review"
        for seed in self.seeds:
            rows, by_class = self.rows("banking77", "train"), defaultdict(list)
            for row in random.Random(seed).sample(rows, len(rows)):
                by_class[row.labels].append(row)
            first = [row for each in by_class.values() for row in each[:FIRST_ROWS]]
            pool = [row for each in by_class.values() for row in each[FIRST_ROWS:]]
            start = self.run(f"first-{seed}", "banking77", first, "--latency", "10ms")
            review = tinysearch.review(start["path"], data=self.write("pool", pool, labelled=False), rows=ADDED_ROWS)
            by_text = {row.texts[0].strip(): row for row in pool}
            added = {"random": random.Random(seed).sample(pool, ADDED_ROWS)}
            added["chosen"] = [by_text[text] for text in review.to_frame()["text"]]
            after = (
                self.run(f"{name}-{seed}", "banking77", first + more, "--latency", "10ms")
                for name, more in added.items()
            )
            yield seed, *(f"{each['score']:.3f}" for each in (start, *after))

    def explaining(self) -> Iterator[Line]:
        yield "File", "Probability", f"Without the top {REMOVED_WORDS} words", f"Without {REMOVED_WORDS} at random"
        for file in PRECISIONS:
            model, rng = tinysearch.load(self.handing_over(file, 0)["path"]), random.Random(0)
            chances = []
            for row in rng.sample(self.rows(file, "test"), EXPLAINED_ROWS):
                text, words = row.texts[0], model.explain(row.texts[0], words=1000)[0]
                top = [(each.start, each.end) for each in sorted(words, key=lambda each: -each.weight)[:REMOVED_WORDS]]
                others = rng.sample(words_and_tokens(text, [])[0], len(top))
                said: list[Any] = model.predict([text, _without(text, top), _without(text, others)])
                chances.append([each.probabilities[next(iter(said[0].probabilities))] for each in said])
            yield file, *(f"{fmean(each):.3f}" for each in zip(*chances, strict=True))


def _most_answered(sureness: Any, is_right: Any, precision: float) -> float:
    """Give the share under a threshold that is set on the test rows themselves, which no model could ship with."""
    counts = np.arange(1, len(is_right) + 1)
    return float(counts[is_right[np.argsort(-sureness)].cumsum() >= precision * counts].max(initial=0) / len(counts))


def _without(text: str, places: Iterable[tuple[int, int]]) -> str:
    for start, end in sorted(places, reverse=True):
        text = text[:start] + text[end:]
    return text


def main() -> None:
    parser, names = make_parser(__doc__, "shipping"), ["precision", "explaining", "flipped", "labelling"]
    parser.add_argument("--only", choices=names, nargs="+", default=names)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--time", default="2m", help="for each run")
    arguments = parser.parse_args()
    jobs = Jobs(arguments.data_dir, Store(arguments.out.resolve()), range(arguments.seeds), arguments.time)
    for name in arguments.only:
        headers, *rows = getattr(jobs, name)()
        print_table(headers, rows)


if __name__ == "__main__":
    main()
