"""What the tasks share whose answer is one number."""

from collections.abc import Iterator

from tinysearch.runtime.decoders import ScoreDecoder
from tinysearch.tasks.labels import read_numbers
from tinysearch.tasks.spec import SavedHead
from tinysearch.tasks.task import Task


class Scorer(ScoreDecoder, Task):
    problem_type = "regression"
    read_labels = staticmethod(read_numbers)

    @staticmethod
    def reads(head: SavedHead) -> bool:
        return head.kind == "SequenceClassification" and head.outputs == 1

    def notes(self) -> Iterator[str]:
        if self.spec.sigmoid:
            yield "Scores go through a sigmoid, as they do in the teacher's own library."
