"""Cross-validate n-grams, for a job whose labels are too few to spare validation rows."""

from dataclasses import dataclass, replace

import numpy as np

from tinysearch.config.clock import Allowance
from tinysearch.graph.ngrams import Ngrams
from tinysearch.ngrams.fitting import fit_ngrams
from tinysearch.tasks import Floats, Indices, Targets, Task
from tinysearch.tokenization import Tokens
from tinysearch.tokenization.tokens import renumbered


@dataclass(frozen=True)
class FoldedNgrams:
    """One model for each fold, fitted without it. A row whose fold is -1 is learnt by all of them.

    The models know only the `used` tokens, since entries for a multilingual vocabulary would take most of the time.
    """

    fold_of_row: Indices
    used: Indices
    models: tuple[Ngrams | None, ...]

    @classmethod
    def fit(cls, tokens: Tokens, targets: Targets, task: Task, words: Floats, fold_of_row: Indices) -> "FoldedNgrams":
        tokens, used = renumbered(tokens)
        rests = (np.flatnonzero(fold_of_row != fold) for fold in range(fold_of_row.max() + 1))
        models = (fit_ngrams(tokens.take(rest), targets[rest], task, Allowance(), None, words[used]) for rest in rests)
        return cls(fold_of_row, used, tuple(models))

    def outputs(self, tokens: Tokens, width: int) -> Floats:
        """Answer the same rows, which may be cut shorter, each with the model that did not learn from it."""
        numbers = (np.where(np.isin(row, self.used), self.used.searchsorted(row), len(self.used)) for row in tokens.ids)
        tokens = replace(tokens, ids=[row.astype(np.int32) for row in numbers])
        outputs = np.zeros((len(tokens), width), np.float32)
        for fold, model in enumerate(self.models):
            if model and (rows := np.flatnonzero(self.fold_of_row == fold)).size:
                outputs[rows] = model.outputs(tokens.take(rows))
        return outputs
