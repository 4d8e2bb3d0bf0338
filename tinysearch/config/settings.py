"""Every option: its type, default and help, and how it is read from text."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, SecretStr

from tinysearch import units
from tinysearch.architectures import Architecture, Precision
from tinysearch.architectures.backbone import PRECISIONS
from tinysearch.architectures.notation import read_architecture
from tinysearch.config.clock import CHECKPOINT_SECONDS
from tinysearch.config.ranks import world_size
from tinysearch.errors import InputError, flag
from tinysearch.tasks.spec import TaskName
from tinysearch_latency import Route, parse_device


def _checked(parse: Callable[[Any], Any]) -> BeforeValidator:
    def validate(value: Any) -> Any:
        try:
            return parse(value)
        except InputError as error:
            raise ValueError(str(error)) from error

    return BeforeValidator(validate)


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else [value]


def _each(parse: Callable[[Any], Any]) -> BeforeValidator:
    return _checked(lambda value: tuple(dict.fromkeys(map(parse, _listed(value)))))


def _read_label_map(value: Any) -> dict[str, str]:
    if isinstance(value, Mapping):
        # YAML turns an unquoted yes or no into a boolean, and the spelling is lost.
        if any(isinstance(name, bool) for pair in value.items() for name in pair):
            raise InputError("Put quotes around labels such as yes, no and true.")
        return {str(label): str(name) for label, name in value.items()}
    pairs = [str(part).partition("=") for part in _listed(value)]
    mapping = {label.strip(): name.strip() for label, _, name in pairs if label.strip() and name.strip()}
    if len(mapping) < len(pairs):
        raise InputError(f"{value!r} is not a label map. Give each label once, as in 0=NEGATIVE,1=POSITIVE.")
    return mapping


def _model_name(value: Any) -> Any:
    name = os.fspath(value) if isinstance(value, os.PathLike) else value
    is_folder = isinstance(name, str) and name and os.path.isdir(os.path.expanduser(name))  # noqa: PTH111, PTH112
    return str(Path(name).expanduser().resolve()) if is_folder else name


def _each_given(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _read_devices(value: Any) -> tuple[str, ...]:
    names = tuple(str(name) for given in _each_given(value) for name in _listed(given))
    for name in names:
        parse_device(name)
    return names


def _read_commands(value: Any) -> tuple[tuple[str, ...], ...]:
    """Each is a line, split as a shell would split it, or else its words."""
    lines = _each_given(value)
    return tuple(tuple(map(str, line) if isinstance(line, list | tuple) else shlex.split(str(line))) for line in lines)


def _read_files(value: Any) -> list[Any]:
    """Commas separate names, unless a file has that very name."""
    given = _each_given(value)
    return [name for each in given for name in ([each] if os.path.isfile(str(each)) else _listed(each))]  # noqa: PTH113


def _read_latency(value: Any) -> tuple[float, ...]:
    """One limit for every device, or one for each, as in 5ms+80ms."""
    return tuple(map(units.parse_latency, value.split("+") if isinstance(value, str) else [value]))


def _read_seq_len(value: Any) -> Any:
    if value != "auto" and not (str(value).isdecimal() and int(value) > 0):
        raise InputError(f"Give a number of tokens, or auto, not {value!r}.")
    return value


def _metric_name(name: str) -> str:
    plain = re.sub(r"[-\s]+", "_", name.strip().lower())
    return {"mcc": "matthews", "f1_macro": "macro_f1", "f1_micro": "micro_f1", "em": "exact_match"}.get(plain, plain)


def _read_rate(value: Any) -> Any:
    """A percentage, or a fraction."""
    return units.parse_percentage(value) if isinstance(value, str) and "%" in value else _not_boolean(value)


def _read_address(value: Any) -> Any:
    if not isinstance(value, SecretStr) and not (isinstance(value, str) and re.match(r"[\w+]+://", value)):
        raise ValueError("Give a database's address, such as postgresql://USER@HOST/DATABASE.")
    return value


def _in_seconds(seconds: float) -> str:
    return f"{seconds:f}s"


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"Give a number, not {value!r}.")
    return value


Number = BeforeValidator(_not_boolean)
UserPath: TypeAlias = Annotated[Path, AfterValidator(Path.expanduser)]
File: TypeAlias = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Model: TypeAlias = Annotated[str, BeforeValidator(_model_name), Field(min_length=1)]
Count: TypeAlias = Annotated[int, Field(ge=1), Number]
Columns: TypeAlias = Annotated[tuple[str, ...], BeforeValidator(_listed), Field(min_length=1, max_length=2)]


def _option(default: Any, placeholder: str, description: str) -> Any:
    return Field(default, title=placeholder, description=description)


class Settings(BaseModel):
    """Every option, validated. Times are in seconds, latencies in milliseconds and sizes in bytes."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    workdir: UserPath = _option(Path("tinysearch-run"), "DIR", "Where all state is kept.")
    config: Path | None = _option(None, "FILE|PRESET", "A YAML file of options, or a preset such as quick or thorough.")
    seed: Annotated[int, Field(ge=0, lt=2**32), Number] = _option(0, "N", "Fixes every random choice.")

    model: Model | None = _option(None, "MODEL", "A Hugging Face encoder: a Hub name or a folder.")
    teacher: Model | None = _option(None, "MODEL", "Any fine-tuned model to learn from, in place of --model.")
    data: File | None = _option(None, "FILE", "Rows of text: a file, a folder or a Hub dataset.")
    valid: File | None = _option(None, "FILE", "Rows that steer the search. Held out of --data if not given.")
    test: File | None = _option(None, "FILE", "Rows for the final score. Held out of --data if not given.")
    unlabeled: File | None = _option(None, "FILE", "More text, for the teacher to label.")
    text: Columns | None = _option(None, "COL[,COL]", "The text column, or two for a pair. Inferred if not given.")
    label: str | None = _option(None, "COL", "The label column, or none. Inferred if not given.")
    group: str | None = _option(None, "COL", "Rows that agree in this column stay in one split.")
    label_map: Annotated[dict[str, str], _checked(_read_label_map)] | None = _option(
        None, "LABEL=CLASS,...", "The teacher's class for each label, as in 0=NEGATIVE,1=POSITIVE."
    )
    new_head: bool = _option(False, "", "Discard the model's classifier and fine-tune a new one.")
    pooling: Literal["first", "mean"] = _option(
        "first", "NAME", "What a new head reads: the first token (faster) or the mean."
    )
    task: TaskName | None = _option(
        None,
        "TASK",
        "classification, multilabel, regression, ranking, tagging, qa or embedding. Inferred if not given.",
    )
    metric: Annotated[str, AfterValidator(_metric_name)] | None = _option(
        None, "NAME", "The score, such as macro_f1 or matthews. The task's usual one if not given."
    )
    long_text: Literal["cut", "max"] = _option(
        "cut", "NAME", "cut it at --max-length, or read it all in windows and take the max."
    )
    negative: str | None = _option(None, "LABEL", 'The class that means "nothing found". Inferred if not given.')
    abstain: bool | None = _option(None, "", "Let a question have no answer. On if some in the data have none.")
    query_prefix: str | None = _option(None, "TEXT", "What an embedder's queries begin with.")
    passage_prefix: str | None = _option(None, "TEXT", "What an embedder's passages begin with.")
    role: Literal["query", "passage"] = _option("query", "NAME", "Embed the texts as a query or a passage.")
    objective: Literal["task", "mlm", "kd"] = _option(
        "task", "NAME", "Train for the task, or on plain text: mlm (masked tokens) or kd (the teacher's last layer)."
    )
    init: Literal["pretrained", "random"] = _option(
        "pretrained", "NAME", "pretrained, or random weights in the shape of --arch or of the model."
    )
    max_length: Annotated[int, Field(ge=4), Number] = _option(
        128, "N", "Text is cut at this many tokens. Ranking takes 256, qa 384, and an embedder its own."
    )
    augment: bool | None = _option(None, "", "Have the teacher label altered rows too. On under 200,000 rows.")
    vocab_size: Count | None = _option(None, "N", "Trim the vocabulary to about this many tokens.")

    accelerator: Literal["auto", "cpu", "cuda", "mps"] = _option("auto", "NAME", "Train on: auto, cpu, cuda, mps.")
    time: Annotated[float, _checked(units.parse_duration)] | None = _option(None, "10m", "Cap the wall time.")
    steps: Count | None = _option(None, "N", "Train for this many steps: the reproducible twin of --time.")
    learning_rate: Annotated[float, Field(gt=0), Number] | None = _option(
        None, "RATE", "The peak learning rate. Chosen from the model's width if not given."
    )
    token_budget: Count | None = _option(None, "N", "Tokens in a batch: 1024 on a CPU and 4096 on a GPU if not given.")
    chunks: Count | None = _option(
        None, "N", "Batches in a step, each with its own subnet. One for each rank if not given."
    )
    draws: Count = _option(1, "N", "Subnets that each of those batches trains in a supernet.")
    checkpoint_every: Annotated[float, _checked(units.parse_duration)] = _option(
        CHECKPOINT_SECONDS, "45s", "How often long work is saved, so that the same command can carry on."
    )
    start: Literal["best", "supernet", "pretrained"] = _option(
        "best", "NAME", "Start from the supernet's weights, the pretrained ones, or whichever suits the subnet."
    )

    device: Annotated[tuple[str, ...], _checked(_read_devices)] = _option(
        (), "DEVICE[,...]", "Where it will be served: cpu (the default), cuda, another provider, or ssh://user@host."
    )
    via: Annotated[tuple[tuple[str, ...], ...], _checked(_read_commands)] = _option(
        (), "COMMAND", 'Reach the device through this command, as in "docker exec -i box".'
    )
    python: Annotated[tuple[str, ...], BeforeValidator(lambda value: list(map(str, _each_given(value))))] = _option(
        (), "PATH", "The device's Python, if it is not python3."
    )
    profile: Annotated[tuple[File, ...], BeforeValidator(_read_files)] = _option(
        (), "FILE[,...]", "A device that is absent, as the file from `profile --out`."
    )
    timeout: Annotated[float, _checked(units.parse_duration), Field(le=1e6), PlainSerializer(_in_seconds)] = _option(
        Route.timeout, "45s", "Give up on a device that is silent for this long."
    )
    threads: Count = _option(1, "N", "Threads when serving.")
    batch: Count = _option(1, "N", "Rows in a batch when serving.")
    seq_len: Annotated[int | Literal["auto"], _checked(_read_seq_len)] = _option(
        128, "N|auto", "Tokens in each row that is timed. auto is the 95th percentile of your text."
    )
    percentile: Annotated[float, Field(gt=0, le=100), Number] = _option(50.0, "P", "The latency that must fit.")
    precision: Literal["auto", "fp32", "int8"] = _option("auto", "NAME", "fp32, int8, or auto for the better.")
    predictor: Literal["prices", "mlp"] = _option("prices", "NAME", "prices for each kind of work, or the paper's mlp.")
    probes: Annotated[int, Field(ge=12), Number] = _option(64, "N", "Shapes to time in each precision.")

    latency: Annotated[tuple[tuple[float, ...], ...], _each(_read_latency)] = _option(
        (), "20ms[,...]", "Latency budgets, one model for each. 5ms+80ms is one budget for two devices."
    )
    speedup: Annotated[tuple[float, ...], _each(units.parse_speedup)] = _option(
        (), "10x[,...]", "Budgets as speed-ups over the teacher in fp32."
    )
    max_size: Annotated[int, _checked(units.parse_size)] | None = _option(None, "20MB", "The largest model.onnx.")
    max_drop: Annotated[float, _checked(units.parse_percentage)] | None = _option(
        None, "2%", "Fail if the score is this many points below the teacher's. With no budget, find the fastest."
    )
    trials: Count = _option(60, "N", "Architectures to score for each budget. 25 with --strategy fast, 40 in evolve.")
    space: Literal["full", "stock", "mlm", "kd"] | None = _option(
        None,
        "NAME",
        "full, stock (shapes that transformers loads), or the paper's mlm or kd. The objective's own if not given.",
    )
    strategy: Literal["refine", "tpe", "random", "evolution", "fast"] = _option(
        "refine", "NAME", "Search by: refine, tpe, random, or the paper's evolution or fast."
    )
    score_on: Annotated[tuple[File, ...], BeforeValidator(_read_files)] = _option(
        (), "FILE[,...]", "Score a general supernet's subnets by a short fine-tuning on these tasks."
    )
    score_steps: Count = _option(100, "N", "Steps in each of those fine-tunings.")
    storage: Annotated[SecretStr, BeforeValidator(_read_address)] | None = _option(
        None, "URL", "Share the study with other workers, as in postgresql://user@host/db."
    )
    study: Annotated[str, Field(min_length=1, max_length=200)] = _option("tinysearch", "NAME", "Its name in --storage.")

    arch: Annotated[Architecture, _checked(read_architecture)] | None = _option(
        None, "ARCH", "layers-hidden-ffn-heads-qkv, JSON, a file holding either, or a preset such as s1."
    )
    out: UserPath = _option(
        Path("tinysearch-export"),
        "PATH",
        "The export folder, tinysearch-export if not given; for `profile`, `predict` and `report`, a file.",
    )
    overwrite: bool = _option(False, "", "Replace something different in --out.")
    portable: bool = _option(False, "", "Write only standard ONNX operators, for other runtimes.")
    format: Annotated[tuple[Literal["onnx", "hf"], ...], BeforeValidator(_listed)] = _option(
        ("onnx",), "onnx[,hf]", "With hf, the weights are also written as safetensors."
    )
    max_fpr: Annotated[float, _checked(_read_rate), Field(ge=0, lt=1)] | None = _option(
        None, "1%", "Set a threshold that keeps to this false-positive rate on validation rows."
    )
    min_recall: Annotated[float, _checked(_read_rate), Field(gt=0, le=1)] | None = _option(
        None, "95%", "Set a threshold that reaches this recall on validation rows."
    )

    # The names that this command or its config file gave, as against those that the workdir remembered.
    _stated: frozenset[str] = frozenset()

    def defaulting_to(self, values: Mapping[str, Any]) -> "Settings":
        """With these values in place of any that were not stated."""
        return self.model_copy(update={name: value for name, value in values.items() if name not in self._stated})

    def no_longer_stating(self, names: Collection[str]) -> "Settings":
        copy = self.model_copy()
        copy._stated = self._stated.difference(names)
        return copy

    def states(self, name: str) -> bool:
        return name in self._stated

    @property
    def precisions(self) -> tuple[Precision, ...]:
        return PRECISIONS if self.precision == "auto" else (self.precision,)

    @property
    def space_name(self) -> str:
        return self.space or ("full" if self.objective == "task" else self.objective)

    @property
    def chunk_count(self) -> int:
        if self.chunks and self.chunks % world_size():
            raise InputError(
                f"--chunks is {self.chunks}, which {world_size()} ranks cannot share. Give a multiple of that."
            )
        return self.chunks or world_size()

    def within(self, name: Literal["max_length", "seq_len"], positions: int, usual: int | None = None) -> int:
        """A length that the model has positions for. The default gives way; one that was stated is refused."""
        length: int = usual if usual and name not in self.model_fields_set else getattr(self, name)
        if length > positions and name in self.model_fields_set:
            raise InputError(f"{flag(name)} is {length}, but the model reads at most {positions} tokens. Lower it.")
        return min(length, positions)

    def remembered(self, names: tuple[str, ...]) -> dict[str, Any]:
        """These settings as a workdir stores them. None forgets one that was never stated."""
        stated = self.model_dump(mode="json", include=set(names) & self.model_fields_set)
        return {name: stated.get(name) for name in names}


# Naming devices afresh sets aside all that was said of the last ones. --via and --python alone only amend it.
DEVICE_NAMES = ("device", "profile")
DEVICE_SETTINGS = (*DEVICE_NAMES, "via", "python")
SERVING_SETTINGS = (*DEVICE_SETTINGS, "timeout", "threads", "batch", "seq_len", "percentile", "precision")
MODEL_SETTINGS = (
    "model",
    "teacher",
    "label_map",
    "new_head",
    "pooling",
    "query_prefix",
    "passage_prefix",
    "task",
    "metric",
    "objective",
    "init",
)
FILE_SETTINGS = ("data", "valid", "test", "unlabeled")
DATA_SETTINGS = (
    *FILE_SETTINGS,
    "text",
    "label",
    "group",
    "label_map",
    "task",
    "metric",
    "negative",
    "abstain",
    "objective",
)
TRAINING_SETTINGS = (
    *MODEL_SETTINGS,
    *DATA_SETTINGS,
    "long_text",
    "space",
    "draws",
    "max_length",
    "augment",
    "seed",
    "accelerator",
    "token_budget",
)
