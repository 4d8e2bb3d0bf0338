"""What a user could have had with no model at all, on the same test rows, and what to say if that is no worse."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from tinysearch.config.sizes import BASELINE_CHARACTERS
from tinysearch.errors import counted, first_few
from tinysearch.ngrams.word_tagger import tag_words
from tinysearch.problem.rows import row_sizes
from tinysearch.problem.teacher_outputs import TeacherOutputs
from tinysearch.results import Baseline
from tinysearch.runtime.batches import leading
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.tasks import Outputs, Targets, Task, Texts, ragged
from tinysearch.tasks.tagging import Tagging
from tinysearch.teacher.catalogue import reading_fault
from tinysearch.workdir.tensor_files import load_arrays, save_arrays

GUESS, WORDS, _SPELLING = "majority class", "TF-IDF", "word features"
# These keep TF-IDF to seconds.
_MOST_ROWS_TIMES_CLASSES, _MOST_WEIGHTS = 2_000_000, 20_000_000
_FEWEST_CHARACTERS, _FEW_TEST_ROWS = 1000, 5


def baseline_outputs(loaded: TaskSupernet, *, has_time: bool = True) -> dict[str, Outputs]:
    """Give the outputs of the best constant and of a linear model on the test rows. They are fitted once.

    Unless it `has_time`, the linear model is left out. A token task's constant is for the caller to add.
    """
    if not (path := loaded.supernet.lead.folder / "exports" / "baselines.safetensors").exists():
        answers, has_labels = loaded.answered("valid"), loaded.supernet.problem.columns.label is not None
        task, test = answers.labelled_task, answers.rows.test
        if task.suits_linear_models:
            fitted = _linear_baselines(task, *_training_rows(answers, has_labels=has_labels), test.texts, has_time)
        elif isinstance(task, Tagging) and has_labels and test.labels and has_time:
            texts, targets = _training_rows(answers, has_labels=True)
            tagged, count = tag_words(task, texts, targets.tolist(), test.texts)
            fitted = {_of_rows(_SPELLING, count, len(texts)): tagged}
        else:
            return {}
        if not has_time:
            return fitted
        arrays = {str(at): np.vstack(list(each)) for at, each in enumerate(fitted.values())}
        ends = [np.cumsum(list(map(len, each))).tolist() for each in fitted.values() if task.reads_tokens]
        save_arrays(path, arrays, {"names": list(fitted), "ends": ends})
    arrays, notes = load_arrays(path, "Delete it and repeat the command.")
    arrays |= {str(at): ragged(np.split(arrays[str(at)], ends[:-1])) for at, ends in enumerate(notes.get("ends", ()))}
    return {name: arrays[str(at)] for at, name in enumerate(notes["names"])}


def _linear_baselines(task: Task, texts: Texts, targets: Targets, unseen: Texts, has_time: bool) -> dict[str, Outputs]:
    classes, constant = max(len(task.spec.classes), 1), GUESS if task.spec.classes else "mean"
    characters = row_sizes(texts[: _MOST_ROWS_TIMES_CLASSES // classes])
    count = len(leading(characters, BASELINE_CHARACTERS, 1))
    if not has_time:
        return {constant: task.baselines(np.zeros((count, 1)), targets[:count], np.zeros((len(unseen), 1)))[0]}
    learnt, asked = _tfidf(texts[:count], unseen, _MOST_WEIGHTS // classes)
    guess, words = task.baselines(learnt, targets[:count], asked)
    return {constant: guess, _of_rows(WORDS, count, len(texts)): words}


def _of_rows(name: str, count: int, total: int) -> str:
    return f"{name} of {count:,} rows" if count < total else name


def _training_rows(answers: TeacherOutputs, *, has_labels: bool) -> tuple[Texts, Targets]:
    """With no labels, those that the teacher has answered."""
    train, task, taught = answers.rows.train, answers.labelled_task, answers.outputs["train"]
    if has_labels:
        return train.texts, task.targets(train.texts, train.labels or ())
    texts = answers.texts("train")[: min(len(taught), len(answers.rows.real_texts))]
    return texts, task.imitating(texts, taught[: len(texts)])


def _tfidf(seen: Texts, unseen: Texts, most_features: int) -> tuple[Any, Any]:
    """Word and character n-grams. A pair also has those that its texts share."""
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_union

    shared = {"sublinear_tf": True, "max_features": most_features // 2}
    # Runs of characters take ten times as long as words, so they are from only the openings of very long texts.
    opening = max(BASELINE_CHARACTERS // len(unseen), _FEWEST_CHARACTERS)
    vectorizer = make_union(
        TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|\S", **shared),
        # In a script without spaces, single characters are the words, and runs that one row holds would drown them.
        TfidfVectorizer(
            analyzer="char_wb",
            ngram_range=(1, 4),
            min_df=min(2, len(seen)),
            preprocessor=lambda text: text[:opening].lower(),
            **shared,
        ),
    )

    def features(rows: Any, width: int) -> Any:
        sides = [rows[side::width] for side in range(width)]
        both = [sides[0].multiply(sides[1])] if sides[1:] else []
        return sparse.hstack([*sides, *both, *(sparse.csr_matrix(each.sum(1)) for each in both)], format="csr")

    first, second = ([text for row in rows for text in row] for rows in (seen, unseen))
    return features(vectorizer.fit_transform(first), len(seen[0])), features(vectorizer.transform(second), len(seen[0]))


def shortfalls(
    loaded: TaskSupernet, score: float, teacher_score: float, baselines: tuple[Baseline, ...], rows: int
) -> Iterator[tuple[str, bool]]:
    """Each way in which the model fails to beat them, with its likely cause, and whether it is beyond doubt."""
    if not baselines:
        return
    guess, words = baselines[0], baselines[-1]
    if guess.lead[0] <= 0:
        fact = f"The model scores {score:.3f}, no better than always guessing the {guess.name} ({guess.score:.3f})"
        is_unsure = score > guess.score and guess.lead[1] > 0
        cure = "Give more test rows." if is_unsure else _cure(loaded, teacher_score, guess)
        yield f"{fact}{f' as far as {rows:,} rows can tell' * is_unsure}. {cure}", True
    elif baselines[1:] and round(score, 3) < round(words.score, 3):
        doubt = "" if words.lead[1] < 0 else ", though that may be chance"
        fact = f"The model scores {score:.3f}, below the {words.score:.3f} of a linear model on {words.name}{doubt}"
        yield f"{fact}. {_cure(loaded, teacher_score, words)}", not doubt


def _cure(loaded: TaskSupernet, teacher_score: float, baseline: Baseline) -> str:
    if fault := reading_fault(loaded.supernet.student.model, loaded.tokenizer, loaded.rows.real_texts):
        return fault
    if baseline.score == 1 and baseline.name == GUESS:
        return "Every test row has that answer. Give a --test file with rows of every class."
    if teacher_score > baseline.interval[1]:
        return "Its teacher does better, so too much was cut or too little relearnt. Allow more latency or more --time."
    if loaded.supernet.problem.teacher:
        return "Its teacher does little better, so that may not suit these rows. Give --new-head to fine-tune on them."
    return "Its teacher does little better. Give more --time or rows, and find wrong labels with `tinysearch review`."


def thin_evidence(task: Task, outputs: Outputs, targets: Targets) -> Iterator[str]:
    """Name the classes on which the score rests on too few rows."""
    if not (task.spec.labelled and task.suits_linear_models):
        return
    counts = Counter(finding[0] for finding in task.findings(outputs, targets)[0])
    tested = {*task.spec.classes} - {*task.untested(outputs, targets)}
    if thin := sorted((name for name in sorted(tested) if counts[name] < _FEW_TEST_ROWS), key=counts.__getitem__):
        fewest, most = counts[thin[0]], counts[thin[-1]]
        rows = f"{fewest} to " * (fewest < most) + counted(most, "test row") + " each" * bool(thin[1:])
        yield f"For {first_few(thin)}, the score rests on only {rows}. Give a larger --test file."
