"""An export, loaded once and kept ready to predict."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, Protocol, TypeAlias

import numpy as np

from .answers import AnswerDecoder
from .arrays import Outputs, Texts
from .batches import Tokens
from .decoders import ClassDecoder, Decoder, LabelsDecoder, NoDecoder, ScoreDecoder, VectorDecoder
from .documents import join_fields
from .entities import EntityDecoder
from .errors import InputError, first_few
from .explanation import explain
from .folder import Folder
from .predictions import AnyPrediction, Spans, Word
from .session import Progress, Runner
from .tokenizer import Splitter, SplitterV1
from .windows import encode, visible_tokens

Input: TypeAlias = str | Mapping[str, Any] | Sequence[str | Sequence[str] | Mapping[str, Any]]

DECODERS: dict[str, type[Decoder]] = {
    "classification": ClassDecoder,
    "multilabel": LabelsDecoder,
    "regression": ScoreDecoder,
    "ranking": ScoreDecoder,
    "qa": AnswerDecoder,
    "tagging": EntityDecoder,
    "embedding": VectorDecoder,
    "mlm": NoDecoder,
    "kd": NoDecoder,
}


class TooLongError(InputError):
    pass


class Engine(Protocol):
    def run_all(self, tokens: Tokens, batch_size: int, progress: Progress | None = None) -> Outputs: ...


class Model:
    """It reads long text, applies thresholds and adds prefixes as the export says."""

    READ_MORE = "To read more, train with a higher --max-length, or with --long-text max."

    def __init__(self, folder: Folder, splitter: Splitter, engine: Engine) -> None:
        if folder.goal.task not in DECODERS:
            raise InputError(f"The task {folder.goal.task!r} is not one that this tinysearch knows. Upgrade it.")
        self.folder, self.splitter, self.engine = folder, splitter, engine
        self.decoder, self._has_warned = DECODERS[folder.goal.task](folder.goal), False
        if self.decoder.reads_tokens and isinstance(splitter, SplitterV1):
            raise InputError(
                "This model needs to know where each token stands in the text, and tokenizers 1.x does not say. "
                'Run `pip install "tokenizers<1"`.'
            )

    @staticmethod
    def of(folder: Folder, device: str = "cpu") -> "Model":
        return Model(folder, folder.read_splitter(), open_session(folder, device))

    def predict(self, texts: Input, *, role: str = "query") -> list[AnyPrediction]:
        """One prediction for each text or pair. An embedder with prefixes reads them as a query or a passage."""
        rows = self.as_rows(texts)
        if not rows:
            return []
        if len(rows) == 1 and role == "query" and (spans := self._tagged_in_one_window(rows[0][0])):
            return [spans]
        outputs, rows_cut = self.outputs(rows, role)
        if rows_cut and not self._has_warned:
            self._has_warned = True
            fact = f"The ends of {rows_cut:,} rows lie past {self.folder.max_length} tokens."
            logging.getLogger("tinysearch").warning(f"{fact} {self.READ_MORE} This model will not warn again.")
        return list(self.decoder.decode(rows, outputs))

    def explain(self, texts: Input, *, words: int = 10) -> list[list[Word]]:
        """For each row, the words that moved its answer most: this many for its class, its score or each label."""
        self.require_explainable()
        return [explain(row, self.decoder, lambda rows: self.run(rows)[0], words) for row in self.as_rows(texts)]

    def require_explainable(self) -> None:
        if not self.decoder.explains:
            raise InputError(
                f"Only labels and scores can be explained, and this model is for {self.folder.goal.task}. "
                "Predict without an explanation."
            )

    def outputs(self, rows: Texts, role: str = "query", progress: Progress | None = None) -> tuple[Outputs, int]:
        """The model's outputs for each row, and how many rows were cut."""
        if role not in ("query", "passage"):
            raise InputError(f"The role is query or passage, not {role!r}.")
        prefix = self.folder.goal.prefixes.get(role)
        outputs, windows = self.run([(prefix + row[0],) for row in rows] if prefix else rows, progress)
        return outputs, windows.rows_cut

    def run(
        self, rows: Texts, progress: Progress | None = None, most_windows: float = math.inf
    ) -> tuple[Outputs, Tokens]:
        """With no prefix added. It also gives the tokens that were read."""
        if not self.folder.goal.windows:
            tokens = self.splitter.tokens(rows)
            return self.engine.run_all(tokens, self.folder.batch, progress), tokens
        self.require_few_tokens([text for row in rows for text in row], most_windows)
        encoded = encode(self.splitter, self.decoder, rows)
        if len(encoded.windows) > most_windows:
            raise TooLongError(
                f"That is {len(encoded.windows):,} windows, and the limit is {most_windows:,}. Send less at a time."
            )
        return encoded.gather(self.engine.run_all(encoded.windows, self.folder.batch, progress)), encoded.windows

    def require_few_tokens(self, texts: list[str], most_windows: float) -> None:
        """Refuse far too much text before it is tokenised whole."""
        most = most_windows * self.folder.max_length
        if sum(map(len, texts)) > most and self.splitter.has_more_than(most, texts):
            raise TooLongError(f"That is over {most:,} tokens, which is the limit. Send less at a time.")

    def as_rows(self, texts: Input) -> list[tuple[str, ...]]:
        """A model of pairs takes tuples, or plain texts two at a time. A dict is a row, with the training columns."""
        columns, width = self.folder.text_columns, len(self.folder.text_columns)
        listed = [texts] if type(texts) is str else texts
        # The usual case is spared the checks below, which take as long as a small layer.
        if width == 1 and type(listed) is list and all(type(each) is str and each.isascii() for each in listed):
            return [(each,) for each in listed]
        if hasattr(texts, "iloc") and hasattr(texts, "columns"):
            texts = self._of_table(texts)
        if isinstance(texts, bytes | Set) or hasattr(texts, "columns") or not isinstance(texts, Iterable):
            raise InputError(
                f"Cannot predict on {'None' if texts is None else f'a {type(texts).__name__}'}. Give a text or a list "
                "of them. For a table, give a pandas DataFrame, or call tinysearch.predict(folder, data=table)."
            )

        def from_dict(row: Mapping[str, Any]) -> tuple[str, ...]:
            if lacking := [name for name in columns if name not in row]:
                raise InputError(
                    f"The row {row!r:.80} has no {lacking[0]!r}. Give it that key, or give the text itself."
                )
            return tuple(row[name] for name in columns)

        given: list[Any] = [texts] if isinstance(texts, str | Mapping) else list(texts)
        if self.folder.text_fields:
            given = list(map(self._as_document, given))
        given = [from_dict(each) if isinstance(each, Mapping) else each for each in given]
        plain = [text for text in given if isinstance(text, str)]
        if len(plain) == len(given):
            rows = [tuple(plain[start : start + width]) for start in range(0, len(plain), width)]
        else:
            rows = [tuple(text) if isinstance(text, tuple | list) else (text,) for text in given]
        for row in rows:
            if len(row) != width or not all(isinstance(text, str) for text in row):
                kind = "pairs of texts" if width == 2 else "single texts"
                raise InputError(f'This model reads {kind}, not {row!r:.80}. Give "" for a text that is missing.')
            try:
                "".join(row).encode()
            except UnicodeEncodeError:
                raise InputError(f"{row!r:.80} is not valid Unicode. Give the text as UTF-8.") from None
        return rows

    def _of_table(self, table: Any) -> list[Any]:
        """Give a DataFrame's rows, from the training columns or from its only one. A missing text is empty."""
        names = self.folder.text_fields or self.folder.text_columns
        present = [name for name in names if name in table.columns]
        if len(table.columns) == len(self.folder.text_columns) == 1:
            return list(table.iloc[:, 0].astype(object).where(table.iloc[:, 0].notna(), ""))
        if len(present) < len(self.folder.text_columns):
            raise InputError(
                f"The table has the columns {first_few([*table.columns])}, and this model reads {first_few(names)}. "
                "Rename them, or give the text column alone."
            )
        return list(table[present].astype(object).where(table[present].notna(), "").to_dict("records"))

    def _tagged_in_one_window(self, text: str) -> Spans | None:
        """Tag a text without the arrays that join windows, which add a twentieth to a short request.

        It gives None if the model is no tagger, or the text needs several windows.
        """
        splitter, decoder = self.splitter, self.decoder
        # A longer text may need several windows and be tokenised twice, and beside its graph the arrays cost little.
        if type(decoder) is not EntityDecoder or len(text) > 3 * splitter.room(1):
            return None
        ids, offsets = splitter.placed(text)
        if len(ids) > splitter.room(1):
            return None
        window, second_start = splitter.joined([ids])
        places, tokens = visible_tokens(offsets, text, splitter.specials_before[0])
        outputs = self.engine.run_all(Tokens([window], np.array([second_start])), self.folder.batch)
        return decoder.spans_in(text, tokens, places, outputs[0])

    def _as_document(self, row: Any) -> Any:
        """Join a dict of some of the fields, or a tuple of them all. A text alone is the whole document."""
        names = self.folder.text_fields
        if not (isinstance(row, Mapping) or (isinstance(row, tuple | list) and len(row) != 1)):
            return row
        values = [row.get(name) for name in names] if isinstance(row, Mapping) else row
        # pandas gives NaN for an empty cell.
        present = [each for each in values if not (each is None or (isinstance(each, float) and math.isnan(each)))]
        if len(values) != len(names) or not present or not all(isinstance(each, str) for each in present):
            raise InputError(
                f"This model reads a document with the fields {', '.join(map(repr, names))}, not {row!r:.80}. "
                "Give a dict with text in at least one of them, or give the whole text."
            )
        return join_fields(present)


def open_session(folder: Folder, device: str = "cpu") -> Runner:
    # Only batches are padded, and the mode also changes the arithmetic of the thread that asks for it.
    return Runner(folder.read_model(), folder.threads, device, weight_bits=folder.weight_bits, flushes=folder.batch > 1)
