"""Split a job's rows so that its test rows are new to every export that it learns from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tinysearch.dataset.lots import KeptApart
from tinysearch.dataset.reading import Dataset
from tinysearch.model.checkpoint import task_export
from tinysearch.problem.records import Rows
from tinysearch.problem.rows import DataConfig, gather_rows
from tinysearch.teacher.roles import Roles


@dataclass(frozen=True)
class Splitter:
    """A split that the choice of a teacher has used is kept for the job, since making it takes seconds and warns."""

    dataset: Dataset
    config: DataConfig
    classes: list[str]
    _made: dict[tuple[object, ...], Rows] = field(default_factory=dict)

    def unseen_by(self, roles: Roles, *, validates: bool) -> Rows:
        """Gather the rows, with test rows that no export among these models has seen."""
        dataset = self.dataset
        manifests = {name: export.manifest for name in (roles.model, roles.teacher) if (export := task_export(name))}
        # An export's record says nothing of texts in other columns.
        exports = {
            name: each.kept_apart if each.columns.text == dataset.columns.text else KeptApart()
            for name, each in manifests.items()
        }
        # With no labels, the teacher's answers are the truth on every row, whether or not it learnt that row.
        is_exempt = dataset.examples.labels is None and exports.pop(roles.teacher, None) is not None
        rows = self.rows(exports, validates=validates)
        # The student still inherits what that teacher learnt, so it can vouch for no row to a later job.
        return replace(rows, kept_apart=KeptApart()) if is_exempt else rows

    def rows(self, exports: Mapping[str, KeptApart], *, validates: bool) -> Rows:
        """Gather the rows, with test rows from among those that these exports kept apart."""
        if (key := (validates, *exports)) not in self._made:
            self._made[key] = gather_rows(self.dataset, self.config, self.classes, exports, validates=validates)
        return self._made[key]
