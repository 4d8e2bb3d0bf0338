"""Tokenised rows with their targets: their loss in training, and a model's score on them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor

from tinysearch.tasks import Indices, Outputs, Targets, Task, TokenTask
from tinysearch.tasks.losses import TEMPERATURE
from tinysearch.tokenization import Encoded, Tokens
from tinysearch.tokenization.tokens import renumbered
from tinysearch.training.history import WORST_LOSS, Assessment

# As a share of the mean class.
_RARE, _MOST_COPIES = 0.25, 30


@dataclass(frozen=True)
class LabelledRows:
    """Rows to learn from or be judged on. `taught` holds the teacher's outputs: NaN or None where it gave none."""

    encoded: Encoded
    targets: Targets
    taught: Outputs

    def __len__(self) -> int:
        return len(self.encoded)

    @property
    def task(self) -> Task:
        return self.encoded.task

    @property
    def tokens(self) -> Tokens:
        return self.encoded.windows

    @cached_property
    def first_windows(self) -> Tokens:
        return self.tokens if len(self.tokens) == len(self) else self.tokens.take(self.encoded.bounds[:-1])

    def take(self, rows: Indices) -> "LabelledRows":
        return LabelledRows(self.encoded.take(rows), self.targets[rows], self.taught[rows])

    def leading(self, tokens: int, fewest_rows: int = 1) -> "LabelledRows":
        rows = self.encoded.leading(tokens, fewest_rows)
        if self.task.scored_by_group:
            # The last column numbers the groups in order, and each is scored whole.
            rows = np.flatnonzero(self.targets[:, -1] <= self.targets[rows[-1], -1])
        return self.take(rows)

    def renumbered(self, also: Indices | None = None) -> tuple["LabelledRows", Indices]:
        """Give the rows in a vocabulary of only their own tokens and `also` those, and each token's old id."""
        windows, used = renumbered(self.tokens, also)
        return replace(self, encoded=replace(self.encoded, windows=windows)), used

    def with_rare_repeated(self) -> Indices:
        """Every row, and more copies of a class so rare that a model would do well never to name it."""
        rows = np.arange(len(self))
        if not self.task.one_class_per_row or not (known := self.targets[self.targets >= 0]).size:
            return rows
        counts = np.bincount(known)
        usual = counts[counts > 0].mean()
        copies = np.where(counts < _RARE * usual, np.minimum(2 * _RARE * usual // counts.clip(1), _MOST_COPIES), 1)
        repeated = np.repeat(rows, np.where(self.targets >= 0, copies[self.targets], 1).astype(int))
        # Some steps read only the leading rows.
        return rows if len(repeated) == len(rows) else np.random.default_rng(0).permutation(repeated)

    def for_training(self) -> "LabelledRows":
        """Where every token has a target, each window is a row by itself."""
        if self.encoded.spans is None:
            return self
        owners = np.repeat(np.arange(len(self)), self.encoded.counts)
        return replace(self, encoded=self.encoded.by_window(), targets=self.targets[owners], taught=self.taught[owners])

    def loss(self, outputs: Tensor, rows: Indices) -> Tensor:
        """Of a batch with one window for each row."""
        if self.encoded.spans is None:
            targets, taught = (torch.from_numpy(part[rows]).to(outputs.device) for part in (self.targets, self.taught))
            return cast(Tensor, self.task.loss(torch, outputs, targets, taught))
        spans = self.encoded.spans[rows]
        logits = [each[lines[:, 0].tolist()] for each, lines in zip(outputs, spans, strict=True)]
        return self._token_loss(logits, [lines[:, 1:3] for lines in spans], rows)

    def assess(self, window_outputs: Outputs) -> Assessment:
        return self.assess_rows(self.encoded.gather(window_outputs))

    def assess_rows(self, outputs: Outputs) -> Assessment:
        rows = np.arange(len(self))
        if self.encoded.spans is None:
            loss = self.loss(torch.from_numpy(outputs), rows)
        else:
            logits = [torch.from_numpy(lines[:, 2:]) for lines in outputs]
            loss = self._token_loss(logits, [lines[:, :2].astype(np.int64) for lines in outputs], rows)
        return Assessment(self.task.score(outputs, self.targets), float(loss.nan_to_num(WORST_LOSS, WORST_LOSS)))

    def _token_loss(self, logits: list[Tensor], spans: list[Indices], rows: Indices) -> Tensor:
        assert isinstance(self.task, TokenTask)
        each_row = zip(spans, self.targets[rows], self.taught[rows], strict=True)
        aligned = zip(*(self.task.align(*row, TEMPERATURE) for row in each_row), strict=True)
        targets, taught = ([torch.from_numpy(each).to(logits[0].device) for each in part] for part in aligned)
        return cast(Tensor, self.task.loss(torch, logits, targets, taught))
