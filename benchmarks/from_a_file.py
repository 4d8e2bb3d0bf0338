"""Jobs with no model to choose, and few labels or none. Each is one `run`, scored through its export.

The SetFit rival needs `pip install setfit`.
"""

import csv
import random
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import tinysearch
from harness import MINILM, Store, command, data_flags, make_parser, print_table
from tinysearch.dataset.overlap import group_rows
from tinysearch.dataset.reading import ReadOptions, read_dataset
from tinysearch.study.unscored import BERT_BASE
from tinysearch.tasks import Floats
from tinysearch.units import format_bytes, format_seconds
from tinysearch_latency import Device, Serving

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
JOBS = ("ten-a-class", "SetFit", "names", "strangers", "500-sentences", "Banking77", "MRPC", "WNUT-17")
ROWS_IN_A_CLASS, SENTENCES, LEFT_OUT = 10, 500, 17
Row = tuple[str, str]


@dataclass
class Jobs:
    data_dir: Path
    store: Store
    draws: int

    def rows(self, file: str | Path) -> list[Row]:
        examples = read_dataset(self.data_dir / file, ReadOptions()).examples
        return [(texts[0], label) for texts, label in zip(examples.texts, examples.labels or (), strict=True)]

    def write(self, name: str, rows: Iterable[Sequence[str]], header: Sequence[str] = ("text", "label")) -> Path:
        with (path := self.store.folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header, *rows])
        return path

    def budget(self, speedup: int) -> tuple[str, ...]:
        return "--latency", f"{self.store.once('BERT-base', bert_base_ms) / speedup:.3g}ms", "--seq-len", "128"

    def run(self, name: str, *flags: object) -> dict[str, Any]:
        folders = "--workdir", self.store.folder / f"{name}-work", "--out", self.store.folder / name
        return {"name": name, **self.store.once(name, command, "run", *flags, *folders)}

    def results(self, job: str) -> Iterator[dict[str, Any]]:
        flags: tuple[object, ...]
        banking, test = self.rows("banking77/train.csv"), ("--test", self.data_dir / "banking77/test.csv")
        if job == "ten-a-class":
            for draw in range(self.draws):
                by_class = defaultdict(list)
                for row in random.Random(draw).sample(banking, len(banking)):
                    by_class[row[1]].append(row)
                data = self.write(f"ten-{draw}", (row for each in by_class.values() for row in each[:ROWS_IN_A_CLASS]))
                rest = (row[:1] for each in by_class.values() for row in each[ROWS_IN_A_CLASS:])
                flags = "--data", data, "--unlabeled", self.write(f"rest-{draw}", rest, ["text"]), *test
                yield self.run(f"{job}-{draw}", *flags, "--latency", "3ms", "--time", "3m")
        elif job == "SetFit":
            if not (path := (self.store.folder / "ten-0.csv").absolute()).exists():
                sys.exit("Run ten-a-class first.")
            score = self.store.once(job, setfit_accuracy, self.rows(path), self.rows("banking77/test.csv"), path.parent)
            print(f"On the first draw's labels, SetFit scores {score:.3f} with all of MiniLM-L6.")
        elif job == "names":
            data = self.write("texts", (row[:1] for row in banking), ["text"])
            flags = "--data", data, "--classes", ",".join(sorted({row[1] for row in banking})), *test
            yield self.run(job, *flags, *self.budget(100), "--time", "4m")
        elif job == "strangers":
            yield self.strangers(banking, self.rows("banking77/test.csv"))
        elif job == "500-sentences":
            whole = whole_sentences(self.rows("sst2/train.tsv"))
            for draw in range(self.draws):
                data = self.write(f"sentences-{draw}", random.Random(draw).sample(whole, SENTENCES))
                flags = "--data", data, "--test", self.data_dir / "sst2/dev.tsv", "--model", MULTILINGUAL
                yield self.run(
                    f"{job}-{draw}",
                    *flags,
                    "--seq-len",
                    128,
                    "--latency",
                    "10ms",
                    "--max-size",
                    "30MB",
                    "--time",
                    "12m",
                )
        else:
            files = data_flags(self.data_dir, job.lower())
            yield self.run(job, *files, *self.budget(12), "--time", "10m")

    def strangers(self, train: list[Row], test: list[Row]) -> dict[str, Any]:
        """How well the top probability tells the classes that training lacked from the others."""
        left_out = random.Random(0).sample(sorted({row[1] for row in train}), LEFT_OUT)
        train, is_known = [row for row in train if row[1] not in left_out], [row[1] not in left_out for row in test]
        known = self.write("known-test", (row for row in test if row[1] not in left_out))
        flags = "--data", self.write("known", train), "--test", known, "--reject", "5%"
        result = self.run("strangers", *flags, *self.budget(60), "--time", "5m")
        predictions: list[Any] = tinysearch.load(result["path"]).predict([row[0] for row in test])
        rejected = statistics.fmean(
            each.label is None for each, kept in zip(predictions, is_known, strict=True) if not kept
        )

        def probe() -> float:
            model = LogisticRegression(C=100, max_iter=300).fit(frozen_vectors(train), [row[1] for row in train])
            return float(roc_auc_score(is_known, model.predict_proba(frozen_vectors(test)).max(1)))

        ours, theirs = roc_auc_score(is_known, [each.score for each in predictions]), self.store.once("probe", probe)
        print(f"AUROC {ours:.3f}, and {theirs:.3f} for a regression on frozen vectors.")
        print(f"It rejects {result['rates']['rejection_rate']:.1%} of known rows, and {rejected:.1%} of the others.")
        return result


def bert_base_ms() -> float:
    """As the usual tools export it, in fp32. The quickest of several timings, since a slow one would widen budgets."""
    from stock import export_stock, untrained

    with Device(Serving()) as device:
        graph = export_stock(untrained(BERT_BASE), ("fp32",), device)["fp32"]
        return min(device.time(graph, 2.0).percentile(50) for _ in range(3))


def whole_sentences(rows: list[Row]) -> list[Row]:
    """SST-2's training file also holds each sentence's phrases. A sentence is the longest of them, and has its stop."""
    longest: dict[int, Row] = {}
    for row, group in zip(rows, group_rows([row[:1] for row in rows], oversized=100).of_row.tolist(), strict=True):
        longest[group] = max(row, longest.get(group, row), key=lambda each: len(each[0]))
    return [row for row in longest.values() if row[0].endswith((".", "!", "?"))]


def frozen_vectors(rows: list[Row]) -> Floats:
    from tinysearch.problem.loading import load_trained
    from tinysearch.tasks import Fit, TaskSpec, task_for
    from tinysearch.training.accelerator import Accelerator

    embedder = load_trained(MINILM, "embedding", 128, Accelerator.choose("cpu", 0))
    return np.asarray(embedder.outputs(task_for(TaskSpec("embedding", "agreement")), Fit(), [row[:1] for row in rows]))


def setfit_accuracy(train: list[Row], test: list[Row], folder: Path) -> float:
    """With its defaults, and its contrastive training stopped after as long as our whole run takes."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments
    from transformers import TrainerCallback

    class Deadline(TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            self.end = time.monotonic() + 180

        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            control.should_training_stop |= time.monotonic() > self.end

    model, rows = SetFitModel.from_pretrained(MINILM), Dataset.from_list([{"text": x, "label": y} for x, y in train])
    # Its schedule is by steps, and this is about as many as fit.
    arguments = TrainingArguments(
        output_dir=str(folder / "setfit"), max_steps=300, save_strategy="no", report_to="none"
    )
    Trainer(model, arguments, train_dataset=rows, callbacks=[Deadline()]).train()
    return float(np.mean(np.array(model.predict([row[0] for row in test])) == [row[1] for row in test]))


def describe(result: dict[str, Any]) -> tuple[str, ...]:
    baseline, error = result["baselines"][1:], result["calibration_error"]
    return (
        result["name"],
        f"{result['score']:.3f}",
        f"{result['teacher_score']:.3f}",
        f"{baseline[0]['score']:.3f}" if baseline else "",
        "" if error is None else f"{error:.3f}",
        f"{result['measured_ms']:.3g} of {result['budget_ms']:.3g} ms",
        format_bytes(result["size_bytes"]),
        format_seconds(result["seconds"]),
        f"{result['peak_bytes'] / 1e9:.1f} GB",
    )


def main() -> None:
    parser = make_parser(__doc__, "from-a-file")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--draws", type=int, default=3, help="of the labelled rows, where a job draws them")
    arguments = parser.parse_args()
    jobs = Jobs(arguments.data_dir, Store(arguments.out), arguments.draws)
    headers = "Job", "Score", "Teacher's", "TF-IDF", "Calibration error", "Latency", "Size", "Wall time", "Memory"
    print_table(headers, [describe(result) for job in arguments.only for result in jobs.results(job)])


if __name__ == "__main__":
    main()
