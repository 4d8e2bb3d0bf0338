"""Any number of labels for each text or pair of texts."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinysearch.errors import InputError, counted, first_few, on_lines
from tinysearch.runtime.arrays import Floats, Outputs, Targets
from tinysearch.runtime.decoders import LabelsDecoder
from tinysearch.table import read_list, read_nested
from tinysearch.tasks.class_matching import fit_by_name
from tinysearch.tasks.examples import Chances, Examples, Texts, class_index
from tinysearch.tasks.labels import Clues, LabelColumn, are_lists, joiner_of, one_spelling
from tinysearch.tasks.layout import Layout
from tinysearch.tasks.losses import TEMPERATURE, Tensor, blend, surprise
from tinysearch.tasks.spec import Fit, SavedHead, TaskConfig
from tinysearch.tasks.tallies import Tally
from tinysearch.tasks.task import EVIDENCE_ROWS, LEAST_LEAD, Finding, TrainedModel
from tinysearch.tasks.thresholds import Detector

_FLAGS = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}


class Multilabel(LabelsDecoder, Detector):
    """Targets have a last column that counts the labels which the model lacks, and so always misses."""

    name = "multilabel"
    title = "Multilabel text classifier"
    purpose = "It gives a text any of these labels that apply: {kinds}."
    metrics = ("micro_f1", "macro_f1", "accuracy", "roc_auc", "average_precision")
    options = ("label_map",)
    problem_type = "multi_label_classification"

    @staticmethod
    def find_layout(stated: Layout) -> Layout | None:
        table = stated.table
        flags = [name for name in stated.class_columns() if stated.label or _is_mostly_flags(table.column(name))]
        if len(flags) < 2:
            return None
        labels = []
        for line, *cells in zip(table.lines, *map(table.column, flags), strict=True):
            if not _are_flags(cells):
                raise InputError(
                    f"{stated.path}, line {line}: the label columns hold {first_few(cells)}. Write 0 or 1 in each."
                )
            chosen = [name for name, cell in zip(flags, cells, strict=True) if _FLAGS.get(cell.casefold())]
            labels.append(json.dumps(chosen))
        label = ",".join(flags)
        if not stated.label:
            rivals = [
                name for name in table.names if name not in flags and 2 * len({*table.column(name)}) <= len(labels)
            ]
            passed_over = f", but not {first_few(rivals)}" if rivals else ""
            note = f"{stated.path}: took each of {first_few(flags)} as a label{passed_over}; --label chooses otherwise."
            stated = replace(stated, table=replace(table, notes=(*table.notes, note)))
        return replace(stated, table=stated.with_column(label, labels), label=label, task="multilabel")

    @classmethod
    def claims(cls, clues: Clues) -> bool:
        return are_lists(clues.names) or (super().claims(clues) and len(clues.hints) == 1)

    @staticmethod
    def read_labels(column: LabelColumn) -> list[str]:
        listed = [read_list(cell) for cell in column.cells]
        for row, (cell, items) in enumerate(zip(column.cells, listed, strict=True)):
            if items is None and read_nested(cell) is not None:
                raise column.refusal(row, f'{first_few([cell])} is no plain list of labels. Write it as ["a", "b"].')
        vectors = [each for each in listed if each]
        # Of one length, with only 0 and 1 and some repeats, these cannot be lists of labels: each place is a label.
        if (
            len({len(each) for each in vectors}) == 1
            and {item for each in vectors for item in each} <= {"0", "1", "0.0", "1.0"}
            and any(len(set(each)) < len(each) or each[0] > each[-1] for each in vectors)
        ):
            listed = [each and [str(place) for place, item in enumerate(each) if float(item)] for each in listed]
        joiner = joiner_of({*column.cells})
        sets = [
            joiner.split(cell.removeprefix("[").removesuffix("]").strip()) if each is None else each
            for each, cell in zip(listed, column.cells, strict=True)
        ]
        if empty := [line for line, cell in zip(column.lines, column.cells, strict=True) if not cell]:
            column.notes.append(f"{column.path}: no label applies to {counted(len(empty), 'row')} ({on_lines(empty)}).")
        spelling = one_spelling([name for names in sets for name in names], column)
        return [json.dumps(sorted({spelling[name] for name in names if name}), ensure_ascii=False) for names in sets]

    @staticmethod
    def likeliest_label(chances: Chances) -> str:
        return json.dumps(sorted(name for name, chance in chances.items() if chance >= 0.5), ensure_ascii=False)

    @staticmethod
    def names_in(labels: Iterable[str]) -> Iterable[str]:
        return (name for label in labels for name in json.loads(label))

    @staticmethod
    def reads(head: SavedHead) -> bool:
        return head.kind == "SequenceClassification" and head.outputs > 1 and head.problem_type != "regression"

    def fit_teacher(self, teacher: TrainedModel, known: Examples, config: TaskConfig, *, must: bool) -> Fit | None:
        """Names such as LABEL_0 match anything, so the model must also do better than on other rows' labels."""
        if (fit := fit_by_name(self.spec.classes, teacher.classes, config.label_map)) is None:
            return None
        task, rows = Multilabel(replace(self.spec, metric="micro_f1")), known.take(range(len(known))[:EVIDENCE_ROWS])
        outputs, targets = teacher.outputs(task, fit, rows.texts), task.targets(rows.texts, rows.labels or ())
        chance = task.score(outputs, np.random.default_rng(0).permutation(targets))
        return fit if task.score(outputs, targets) - chance >= LEAST_LEAD * (1 - chance) else None

    def loss(self, torch: ModuleType, outputs: Tensor, targets: Tensor, taught: Tensor) -> Tensor:
        softened = taught.nan_to_num(0.0) / TEMPERATURE
        ours, least = (surprise(torch, each, softened.sigmoid()) for each in (outputs / TEMPERATURE, softened))
        return blend(torch, taught, (ours - least) * TEMPERATURE**2, surprise(torch, outputs, targets[:, :-1]))

    def targets(self, texts: Texts, labels: Sequence[str | None]) -> Targets:
        targets = np.zeros((len(labels), len(self.spec.classes) + 1), np.float32)
        named = [(row, name) for row, label in enumerate(labels) if label for name in json.loads(label)]
        targets[[row for row, _ in named], class_index(self.spec.classes, (name for _, name in named))] = 1
        targets[[label is None for label in labels]] = np.nan
        return targets

    def imitating(self, texts: Texts, outputs: Outputs) -> Targets:
        return np.pad(outputs >= 0, ((0, 0), (0, 1))).astype(np.float32)

    def findings(self, outputs: Outputs, targets: Targets) -> tuple[set[Finding], set[Finding]]:
        def named(marks: NDArray[np.bool_]) -> set[Finding]:
            return {(self.spec.classes[index], row) for row, index in np.argwhere(marks).tolist()}

        return named(self.present(targets)), named(self.found(outputs))

    def baselines(self, features: Any, targets: Targets, unseen: Any) -> tuple[Outputs, Outputs]:
        from sklearn.svm import LinearSVC

        present, model = self.present(targets), LinearSVC(C=0.5, class_weight="balanced", tol=1e-2, random_state=0)
        constant = np.tile(present.mean(0) - 0.5, (unseen.shape[0], 1))
        linear = constant.copy()
        for label in np.flatnonzero(present.any(0) & ~present.all(0)):
            linear[:, label] = model.fit(features, present[:, label]).decision_function(unseen)
        return constant, linear

    def present(self, targets: Targets) -> NDArray[np.bool_]:
        return targets[:, :-1] > 0

    def is_right(self, outputs: Floats, targets: Targets) -> NDArray[np.bool_]:
        return np.asarray((self.found(outputs) == self.present(targets)).all(1) & (targets[:, -1] == 0))

    def doubts(self, outputs: Outputs, targets: Targets) -> Floats:
        return np.asarray(2 * np.abs(self.chances(outputs) - self.present(targets)).max(1) - 1)

    def margins(self, outputs: Outputs) -> Floats:
        return self.sureness(outputs)

    def _measure(self, outputs: Outputs, targets: Targets) -> Tally | float:
        found, present, name = np.pad(self.found(outputs), ((0, 0), (0, 1))), targets > 0, self.spec.metric
        if name == "accuracy":
            return Tally.of_rows(self.is_right(outputs, targets))
        if name.endswith("_f1"):
            _, rows, labels = np.nonzero([present, found])
            known = range(len(self.spec.classes))
            return self._by_class((present & found)[rows, labels], rows, len(targets), labels, known)
        from sklearn import metrics

        columns = zip(self.present(targets).T, outputs.T, strict=True)
        measure = getattr(metrics, f"{name}_score")
        return float(np.mean([measure(there, scores) for there, scores in columns if 0 < there.mean() < 1]))


def _is_mostly_flags(cells: list[str]) -> bool:
    """Stray values do not disqualify a column, or its label would be lost unnoticed. They are refused instead."""
    values = [_FLAGS.get(cell.casefold()) if cell else False for cell in cells]
    return True in values and False in values and 10 * values.count(None) <= len(values)


def _are_flags(cells: Sequence[str]) -> bool:
    return all(cell.casefold() in _FLAGS for cell in cells if cell)
