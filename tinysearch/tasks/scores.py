"""What the tasks share whose answer is one number."""

from collections.abc import Iterator

from tinysearch.tasks.arrays import Floats, Outputs, sigmoid
from tinysearch.tasks.examples import Texts
from tinysearch.tasks.labels import read_numbers
from tinysearch.tasks.predictions import Score
from tinysearch.tasks.spec import SavedHead
from tinysearch.tasks.task import Task


class Scorer(Task):
    card_code = "print(outputs[0][:, 0])"
    problem_type = "regression"
    read_labels = staticmethod(read_numbers)

    @staticmethod
    def reads(head: SavedHead) -> bool:
        return head.kind == "SequenceClassification" and head.outputs == 1

    def notes(self) -> Iterator[str]:
        if self.spec.sigmoid:
            yield "Scores go through a sigmoid, as they do in the teacher's own library."

    @property
    def card_ending(self) -> str:
        return "print(1 / (1 + np.exp(-outputs[0][:, 0])))" if self.spec.sigmoid else self.card_code

    def scores(self, outputs: Outputs) -> Floats:
        return sigmoid(outputs[:, 0]) if self.spec.sigmoid else outputs[:, 0]

    def decode(self, texts: Texts, outputs: Outputs) -> list[Score]:
        return list(map(Score, self.scores(outputs).tolist()))
