"""What a user would do instead: distil into a shallower or smaller pretrained model."""

from dataclasses import dataclass, replace

from harness import BERT_TINY
from tinysearch.architectures import Architecture
from tinysearch.config.clock import Allowance
from tinysearch.model.encoder import Encoder
from tinysearch.model.pretrained import load_pretrained
from tinysearch.model.tokenizer import load_tokenizer
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.training.loop import usual_rate

TEACHER = "teacher"
RATE_FACTORS = (0.7, 2.0)


@dataclass(frozen=True)
class Rival:
    """The first `layers` of a model."""

    base: str
    layers: int

    def __str__(self) -> str:
        return f"{self.base.rpartition('/')[2]}, {self.layers} layer{'s' * (self.layers != 1)}"

    def untrained(self, loaded: TaskSupernet) -> Encoder:
        whole = whole_model(self.base, loaded)
        return whole.extract(Architecture(whole.architecture.hidden, whole.architecture.layers[: self.layers]))

    def distil(
        self, loaded: TaskSupernet, seconds: float, rate_factor: float, seed: int, *, validates: bool = True
    ) -> Encoder:
        """With our own loop and the same teacher's answers, but every weight trained."""
        encoder, trainer = self.untrained(loaded), replace(loaded.trainer.with_seed(seed), word_rate=1.0)
        trainer = replace(trainer, accelerator=trainer.accelerator.choose("cpu", encoder.architecture.hidden))
        rate = rate_factor * usual_rate(encoder.architecture.hidden)
        trainer.fit(
            str(self),
            encoder,
            Allowance.starting_now(seconds),
            rate=rate,
            watched=() if validates else None,
            new_head=self.base != TEACHER,
        )
        return encoder


def whole_model(base: str, loaded: TaskSupernet) -> Encoder:
    if base == TEACHER:
        return loaded.pretrained
    assert load_tokenizer(base).get_vocab() == loaded.tokenizer.get_vocab(), "rivals reuse the tokenised rows"
    # A stock export gains no speed from reading the first token, which only BERT's pretraining on pairs prepares.
    reads_first = base == BERT_TINY and len(loaded.rows.train.texts[0]) == 2
    return load_pretrained(base).with_new_head(loaded.validation.task.new_head("first" if reads_first else "mean"))
