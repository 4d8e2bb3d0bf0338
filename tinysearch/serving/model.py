"""An export, loaded once and kept ready to predict."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, Protocol, TypeAlias

from tinysearch.errors import InputError
from tinysearch.graph.runtime import Runner
from tinysearch.progress import Progress, warn
from tinysearch.serving.folder import Export
from tinysearch.tasks import AnyPrediction, Outputs, Texts, task_for
from tinysearch.tokenization import Tokens, encode

Input: TypeAlias = str | Mapping[str, Any] | Sequence[str | Sequence[str] | Mapping[str, Any]]


class Engine(Protocol):
    def run_all(self, tokens: Tokens, batch_size: int, progress: Progress | None = None) -> Outputs: ...


class Model:
    """What `tinysearch.load` gives. It reads long text, applies thresholds and adds prefixes as the export says."""

    READ_MORE = "To read more, train with a higher --max-length, or with --long-text max."

    def __init__(self, export: Export, engine: Engine | None = None) -> None:
        self.export, self.task = export, task_for(export.manifest.goal)
        self.engine = engine or Runner(export.model, export.manifest.serving.threads)
        self._tokenizer = export.tokenizer

    def predict(self, texts: Input, *, role: str = "query") -> list[AnyPrediction]:
        """One prediction for each text or pair. An embedder with prefixes reads them as a query or a passage."""
        rows = self.as_rows(texts)
        if not rows:
            return []
        outputs, rows_cut = self.outputs(rows, role)
        if rows_cut:
            warn(f"The ends of {rows_cut:,} rows lie past {self.export.manifest.max_length} tokens. {self.READ_MORE}")
        return list(self.task.decode(rows, outputs))

    def outputs(self, rows: Texts, role: str = "query", progress: Progress | None = None) -> tuple[Outputs, int]:
        """The model's outputs for each row, and how many rows were cut."""
        if role not in ("query", "passage"):
            raise InputError(f"The role is query or passage, not {role!r}.")
        prefix = self.task.spec.prefixes.get(role)
        outputs, windows = self.run([(prefix + row[0],) for row in rows] if prefix else rows, progress)
        return outputs, windows.rows_cut

    def run(self, rows: Texts, progress: Progress | None = None) -> tuple[Outputs, Tokens]:
        """With no prefix added. It also gives the tokens that were read."""
        encoded = encode(self._tokenizer, self.task, rows)
        outputs = self.engine.run_all(encoded.windows, self.export.manifest.serving.batch, progress)
        return encoded.gather(outputs), encoded.windows

    @property
    def cut_end(self) -> str:
        """Where a long text is cut: left or right."""
        return str((self._tokenizer.truncation or {}).get("direction", "right"))

    def as_rows(self, texts: Input) -> list[tuple[str, ...]]:
        """A model of pairs takes tuples, or plain texts two at a time. A dict is a row, with the training columns."""
        columns, width = self.export.manifest.columns.text, len(self.export.manifest.columns.text)
        if isinstance(texts, bytes | Set) or hasattr(texts, "columns") or not isinstance(texts, Iterable):
            raise InputError(
                f"Cannot predict on {'None' if texts is None else f'a {type(texts).__name__}'}. Give a text or a list "
                "of them. For a table, give its text column, or call tinysearch.predict(folder, data=table)."
            )

        def from_dict(row: Mapping[str, Any]) -> tuple[str, ...]:
            if lacking := [name for name in columns if name not in row]:
                raise InputError(
                    f"The row {row!r:.80} has no {lacking[0]!r}. Give it that key, or give the text itself."
                )
            return tuple(row[name] for name in columns)

        given: list[Any] = [
            from_dict(each) if isinstance(each, Mapping) else each
            for each in ([texts] if isinstance(texts, str | Mapping) else texts)
        ]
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
