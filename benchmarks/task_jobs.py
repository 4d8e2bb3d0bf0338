"""Each task on real data, at 4 times the teacher's speed: how much of the teacher's score is kept."""

import json
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from harness import MINILM, SST2_TEACHER, Store, command, make_parser, print_table
from tinysearch.dataset.reading import ReadOptions, read_dataset
from tinysearch.units import format_seconds

TRAINING_QUESTIONS, TEST_QUESTIONS = 3000, 500
RANKED_QUERIES, PASSAGES_IN_TRAINING, PASSAGES_IN_TEST = (1000, 100), 6, 20
# Any other job has 4x and 10m.
LIMITS = {"SQuAD": ("4x", "15m"), "SST-2-unlabelled": ("4x", "3m")}
Row = dict[str, Any]


def write_rows(path: Path, rows: Iterable[Row]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def squad_sides(data_dir: Path) -> tuple[list[Row], list[Row]]:
    """Shuffled questions of the training articles, and of the test articles, which are a quarter of them."""
    articles, rng = json.loads((data_dir / "squad/dev-v1.1.json").read_bytes())["data"], random.Random(0)
    rng.shuffle(articles)

    def questions(some: list[Row]) -> list[Row]:
        rows = [
            {
                "title": each["title"],
                "question": asked["question"],
                "context": part["context"],
                "answers": asked["answers"],
            }
            for each in some
            for part in each["paragraphs"]
            for asked in part["qas"]
        ]
        return rng.sample(rows, len(rows))

    return questions(articles[len(articles) // 4 :]), questions(articles[: len(articles) // 4])


def ranked(rows: list[Row], queries: int, passages: int) -> Iterator[Row]:
    """Each question with its own paragraph and those that TF-IDF finds nearest, as a first stage would."""
    contexts = sorted({row["context"] for row in rows})
    vectorizer = TfidfVectorizer(sublinear_tf=True).fit(contexts)
    nearness = vectorizer.transform([row["question"] for row in rows[:queries]]) @ vectorizer.transform(contexts).T
    for row, scores in zip(rows, nearness.toarray(), strict=False):
        others = [contexts[index] for index in np.argsort(-scores)[:passages] if contexts[index] != row["context"]]
        for passage in (row["context"], *others[: passages - 1]):
            yield {"query": row["question"], "passage": passage, "label": int(passage == row["context"])}


def jobs(data_dir: Path, out: Path) -> dict[str, tuple[object, ...]]:
    """The model, the training file and the test file."""
    train, test = squad_sides(data_dir)
    sentences = read_dataset(data_dir / "stsb/train.tsv", ReadOptions()).examples.texts
    texts = {
        *(text for pair in sentences for text in pair),
        *(row[key] for row in train for key in ("question", "context")),
    }
    write_rows(out / "retrieval.jsonl", ({"query": row["question"], "passage": row["context"]} for row in test))

    def unlabelled(name: str) -> Path:
        rows = read_dataset(data_dir / name, ReadOptions()).examples.texts
        return write_rows(out / f"{name.replace('/', '-')}.jsonl", ({"text": row[0]} for row in rows))

    return {
        "SST-2-unlabelled": (SST2_TEACHER, unlabelled("sst2/train.tsv"), data_dir / "sst2/dev.tsv"),
        "MRPC": (MINILM, data_dir / "mrpc/train.tsv", data_dir / "mrpc/dev.tsv"),
        "STS-B": (MINILM, data_dir / "stsb/train.tsv", data_dir / "stsb/dev.tsv"),
        "WNUT-17": (
            MINILM,
            data_dir / "wnut17/wnut17train.conll",
            data_dir / "wnut17/emerging.dev.conll",
        ),
        "SQuAD": (
            "distilbert/distilbert-base-cased-distilled-squad",
            write_rows(out / "squad-train.jsonl", train[:TRAINING_QUESTIONS]),
            write_rows(out / "squad-test.jsonl", test[:TEST_QUESTIONS]),
        ),
        "reranking": (
            "cross-encoder/ms-marco-MiniLM-L6-v2",
            write_rows(out / "ranking-train.jsonl", ranked(train, RANKED_QUERIES[0], PASSAGES_IN_TRAINING)),
            write_rows(out / "ranking-test.jsonl", ranked(test, RANKED_QUERIES[1], PASSAGES_IN_TEST)),
        ),
        "embedding": (MINILM, write_rows(out / "texts.jsonl", ({"text": text} for text in sorted(texts))), None),
    }


def embedder_scores(export: Path, data_dir: Path, out: Path) -> dict[str, tuple[float, float]]:
    """The student's and the teacher's. Both search the teacher's vectors of the test articles' paragraphs."""
    from scipy.stats import spearmanr

    import tinysearch
    from tinysearch.problem.loading import load_trained
    from tinysearch.tasks.embedding import cosines, recall_at_10
    from tinysearch.tasks.spec import Fit
    from tinysearch.training.accelerator import Accelerator

    student = tinysearch.load(export)
    teacher = load_trained(MINILM, "embedding", 256, Accelerator.choose("cpu", 0)).teacher(student.task, Fit())
    pairs = read_dataset(data_dir / "stsb/dev.tsv", ReadOptions()).examples
    asked = read_dataset(out / "retrieval.jsonl", ReadOptions(labelled=False)).examples.texts
    places = {text: place for place, text in enumerate(dict.fromkeys(row[1] for row in asked))}
    documents = teacher.answer([(text,) for text in places])

    def scores(embed: Any) -> tuple[float, float]:
        alike = cosines(*(embed([(row[side],) for row in pairs.texts]) for side in (0, 1)))
        recall = recall_at_10(embed([row[:1] for row in asked]), documents, [places[row[1]] for row in asked])
        return float(spearmanr(alike, np.array(pairs.labels, float)).statistic), recall

    ours, theirs = scores(lambda rows: student.outputs(rows)[0]), scores(teacher.answer)
    return {"spearman on STS-B": (ours[0], theirs[0]), "recall@10": (ours[1], theirs[1])}


def main() -> None:
    parser = make_parser(__doc__, "task-jobs")
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--time", help="for every job, in place of its own")
    arguments = parser.parse_args()
    store, out, rows = Store(arguments.out), arguments.out, []
    for name, (model, train, test) in jobs(arguments.data_dir, out).items():
        if arguments.only and name not in arguments.only:
            continue
        speedup, time = LIMITS.get(name, ("4x", "10m"))
        flags = ("--model", model, "--data", train, *(("--test", test) if test else ()))
        folders = ("--workdir", out / f"{name}-work", "--out", out / name)
        result = store.once(
            name,
            command,
            "run",
            *flags,
            *folders,
            "--seq-len",
            128,
            "--speedup",
            speedup,
            "--time",
            arguments.time or time,
        )
        scores = {result["metric"]: (result["score"], result["teacher_score"])}
        if result["task"] == "embedding":
            scores = store.once("embedding scores", embedder_scores, out / name, arguments.data_dir, out)
        costs = (
            f"{result['teacher_ms'] / result['measured_ms']:.1f}x",
            f"{result['measured_ms'] / result['budget_ms']:.0%}",
            format_seconds(result["seconds"]),
            f"{result['peak_bytes'] / 1e9:.1f} GB",
        )
        for metric, (ours, theirs) in scores.items():
            rows.append((name, metric, f"{ours:.3f}", f"{theirs:.3f}", f"{ours / theirs:.1%}", *costs))
    print_table(("Job", "Metric", "Score", "Teacher's", "Kept", "Speed-up", "Of budget", "Wall time", "Memory"), rows)


if __name__ == "__main__":
    main()
