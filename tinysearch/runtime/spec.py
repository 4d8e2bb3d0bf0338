"""What a model is for: its task, and all that it takes to read its outputs."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Cutoff:
    """Logits are divided by `temperature`. A probability at or over its threshold then counts as a find."""

    temperature: float
    thresholds: tuple[float, ...]


@dataclass(frozen=True)
class TaskSpec:
    # A general model has no task, and here names its objective on plain text.
    task: str
    metric: str
    classes: tuple[str, ...] = ()
    # Without labels, the teacher's answers stand in for them.
    labelled: bool = True
    # Whether the whole of a long text is read, in windows.
    windows: bool = False
    # The class that means "nothing found", for windows and thresholds.
    negative: int = 0
    cutoff: Cutoff | None = None
    # The usual label and its deviation. In ranking, `spread` is the highest relevance.
    centre: float = 0.0
    spread: float = 1.0
    # New names for the file's tags.
    renamed: dict[str, str] = field(default_factory=dict)
    # Whether a question may have no answer.
    abstains: bool = False
    # What an embedder's queries and passages begin with.
    prefixes: dict[str, str] = field(default_factory=dict)
    # A text whose answer has less probability than this gets no label.
    reject_below: float | None = None
    # Whether a score is the sigmoid of the model's one output.
    sigmoid: bool = False
    # Whether the labels show that every entity begins with a B- tag, as in IOB2. It changes no training.
    strict_tags: bool = False
    # More of the teacher's settings for sentence-transformers. They change no training.
    embedder_settings: dict[str, Any] = field(default_factory=dict)
    # The precision that `reject_below` was set for, if it was.
    min_precision: float | None = None

    @property
    def key_inputs(self) -> dict[str, object]:
        """What a fingerprint takes from it. A field that is added later joins only where it is set."""
        names = "task metric classes labelled windows negative centre spread renamed abstains prefixes"
        cutoff = self.cutoff and {"temperature": self.cutoff.temperature, "thresholds": self.cutoff.thresholds}
        names += " reject_below" * (self.reject_below is not None) + " sigmoid" * self.sigmoid
        names += " min_precision" if self.min_precision else ""
        return {name: getattr(self, name) for name in names.split()} | {"cutoff": cutoff}

    @property
    def is_general(self) -> bool:
        return self.task in ("mlm", "kd")
