"""A tagger's baseline: a linear model on each word's spelling and its neighbours."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from tinysearch.runtime.batches import leading
from tinysearch.runtime.words import given_words
from tinysearch.tasks import Outputs, Task, Texts, ragged
from tinysearch.tasks.examples import class_index
from tinysearch.tasks.tagging import Tagged

# These keep it to seconds.
_MOST_WORDS_TIMES_TAGS, _FEATURES = 4_000_000, 2**17


def tag_words(
    task: Task, texts: Texts, targets: Sequence[Tagged], unseen: Texts, *, sees_case: bool = True
) -> tuple[Outputs, int]:
    """Give a tagger's outputs for the `unseen` rows, and how many of the leading rows it has learnt from."""
    from sklearn.feature_extraction import FeatureHasher
    from sklearn.linear_model import SGDClassifier

    classes, hasher = task.spec.classes, FeatureHasher(_FEATURES, input_type="string", dtype=np.float32)
    count = len(leading(np.array([len(each.tags) for each in targets]), _MOST_WORDS_TIMES_TAGS // len(classes), 1))
    tags = class_index(classes, (tag for each in targets[:count] for tag in each.tags))
    words = [given_words(text) for (text,) in unseen]
    logits = np.full((sum(map(len, words)), len(classes)), -1e4, np.float32)
    if len({*tags.tolist()}) > 1:
        model = SGDClassifier(alpha=1e-5, max_iter=6, tol=None, average=True, random_state=0)
        margins = model.fit(hasher.transform(_features(texts[:count], sees_case)), tags).decision_function(
            hasher.transform(_features(unseen, sees_case))
        )
        logits[:, model.classes_] = margins if margins.ndim == 2 else np.column_stack([-margins, margins])
    each_row = zip(words, np.split(logits, np.cumsum([len(each) for each in words])[:-1]), strict=True)
    # A row's first line stands for the special token at its start.
    return ragged(np.pad(np.hstack(parts, dtype=np.float32), ((1, 0), (0, 0))) for parts in each_row), count


def _features(texts: Texts, sees_case: bool) -> Iterator[list[str]]:
    for (text,) in texts:
        words = [text[start:end] for start, end in given_words(text).tolist()]
        near = ["", "", *(word.lower() for word in words), "", ""]
        for place, word in enumerate(words):
            before, own, after = near[place + 1 : place + 4]
            shape = re.sub(r"\d+", "0", re.sub(r"[a-z]+", "a", re.sub(r"[A-Z]+", "A", word if sees_case else own)))
            parts = *near[place : place + 5], own[:3], own[-2:], own[-3:], own[-4:], shape, (before, own), (own, after)
            yield [f"{kind} {part}" for kind, part in enumerate(parts)]
