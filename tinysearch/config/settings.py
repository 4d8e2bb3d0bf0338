"""Every option: its type, default and help."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_type_hints

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, SecretStr

from tinysearch import units
from tinysearch.architectures import Architecture, Precision
from tinysearch.architectures.backbone import PRECISIONS
from tinysearch.architectures.notation import read_architecture
from tinysearch.config import parsers
from tinysearch.config.clock import CHECKPOINT_SECONDS
from tinysearch.config.parsers import ColumnNames, Count, File, ModelName, Number, UserPath, as_percentage
from tinysearch.config.ranks import world_size
from tinysearch.errors import InputError
from tinysearch.tasks import TASKS
from tinysearch.workdir import Workdir
from tinysearch.workdir.paths import DEFAULT_WORKDIR
from tinysearch_latency import Route

T = TypeVar("T")


def _option(default: Any, placeholder: str, description: str) -> Any:
    return Field(default, title=placeholder, description=description)


class Settings(BaseModel):
    """Every option, validated. Times are in seconds, latencies in milliseconds and sizes in bytes."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    workdir: UserPath = _option(DEFAULT_WORKDIR, "DIR", "Where all state is kept.")
    config: Path | None = _option(None, "FILE|PRESET", "A YAML file of options, or a preset such as quick or thorough.")
    seed: Annotated[int, Field(ge=0, lt=2**32), Number] = _option(0, "N", "Fixes every random choice.")

    model: ModelName | None = _option(
        None, "MODEL", "A Hugging Face encoder (a Hub name or a folder), or an export. Chosen for you if not given."
    )
    teacher: ModelName | None = _option(None, "MODEL", "Any fine-tuned model to learn from, in place of --model.")
    data: File | None = _option(None, "FILE", "Rows of text: a file, a folder or a Hub dataset.")
    valid: File | None = _option(None, "FILE", "Rows that steer the search. Held out of --data if not given.")
    test: File | None = _option(None, "FILE", "Rows for the final score. Held out of --data if not given.")
    unlabeled: File | None = _option(None, "FILE", "More text, for the teacher to label.")
    text: ColumnNames | None = _option(None, "COL[,...]", "The text columns, in order. Inferred if not given.")
    pair: bool | None = _option(None, "", "Compare two text columns, or else join them in one. Inferred if not given.")
    label: str | None = _option(None, "COL", "The label column, or none. Inferred if not given.")
    encoding: Annotated[str, AfterValidator(parsers.encoding_name)] | None = _option(
        None, "NAME", "The encoding of the text files, such as cp1252. Guessed if not given."
    )
    group: str | None = _option(None, "COL", "Rows that agree in this column stay in one split.")
    label_map: Annotated[dict[str, str], parsers.checked(parsers.read_label_map)] | None = _option(
        None, "LABEL=CLASS,...", "The teacher's class for each label, as in 0=NEGATIVE,1=POSITIVE."
    )
    classes: Annotated[tuple[str, ...], BeforeValidator(parsers.read_classes)] = _option(
        (), "NAME,...|FILE", "Classes to sort unlabelled text into, or a file with a `name: description` a line."
    )
    new_head: bool = _option(False, "", "Discard the model's classifier and fine-tune a new one.")
    pooling: Literal["first", "mean"] = _option(
        "first",
        "NAME",
        "What a new head reads: the first token (faster) or the mean. An embedder keeps its own if not given.",
    )
    task: Literal[tuple(TASKS)] | None = _option(  # type: ignore[valid-type]
        None, "TASK", f"One of {', '.join(TASKS)}. Inferred if not given."
    )
    metric: Annotated[str, AfterValidator(parsers.metric_name)] | None = _option(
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
    max_length: Annotated[int, Field(ge=4, lt=10**6), Number] = _option(
        128, "N", "Cut text at this many tokens. If not given, it is chosen for the task, the time and the budget."
    )
    augment: bool | None = _option(None, "", "Have the teacher label altered rows too. On under 200,000 rows.")
    vocab_size: Count | None = _option(None, "N", "Trim the vocabulary to about this many tokens.")

    accelerator: Literal["auto", "cpu", "cuda", "mps"] = _option("auto", "NAME", "Train on: auto, cpu, cuda, mps.")
    time: Annotated[float, parsers.checked(units.parse_duration)] | None = _option(None, "10m", "Cap the wall time.")
    steps: Count | None = _option(None, "N", "Train for this many steps: the reproducible twin of --time.")
    learning_rate: Annotated[float, Field(gt=0, le=10), Number] | None = _option(
        None, "RATE", "The peak learning rate. Chosen from the model's width if not given."
    )
    token_budget: Annotated[Count, Field(le=10**7)] | None = _option(
        None, "N", "Tokens in a batch. If not given: 4096 on a GPU; 1024 on a CPU, or up to 4096 for long rows."
    )
    chunks: Annotated[Count, Field(le=10**4)] | None = _option(
        None, "N", "Batches in a step, each with its own subnet. One for each rank if not given."
    )
    draws: Annotated[Count, Field(le=1000)] = _option(
        1, "N", "Subnets that each of those batches trains in a supernet."
    )
    checkpoint_every: Annotated[float, parsers.checked(units.parse_duration)] = _option(
        CHECKPOINT_SECONDS, "45s", "How often long work is saved, so that the same command can carry on."
    )
    start: Literal["best", "supernet", "pretrained"] = _option(
        "best", "NAME", "Start from the supernet's weights, the pretrained ones, or whichever suits the subnet."
    )

    device: Annotated[tuple[str, ...], parsers.checked(parsers.read_devices)] = _option(
        (),
        "DEVICE[,...]",
        "Where it will be served: cpu (the default), wasm, a provider such as cuda, or ssh://user@host.",
    )
    via: Annotated[tuple[tuple[str, ...], ...], parsers.checked(parsers.read_commands)] = _option(
        (), "COMMAND", 'Reach the device through this command, as in "docker exec -i box".'
    )
    python: Annotated[tuple[str, ...], BeforeValidator(lambda value: list(map(str, parsers.each_given(value))))] = (
        _option((), "PATH", "The device's Python, if it is not python3.")
    )
    profile: Annotated[tuple[File, ...], BeforeValidator(parsers.read_files)] = _option(
        (), "FILE[,...]", "A device that is absent, as the file from `profile --out`."
    )
    timeout: Annotated[
        float, parsers.checked(units.parse_duration), Field(le=1e6), PlainSerializer(parsers.in_seconds)
    ] = _option(Route.timeout, "45s", "Give up on a device that is silent for this long.")
    threads: Annotated[Count, Field(le=1024)] = _option(1, "N", "Threads when serving.")
    batch: Annotated[Count, Field(le=2**16)] = _option(
        1, "N", "Rows in a batch when serving. In int8, each then moves the others' scores."
    )
    seq_len: Annotated[int | Literal["auto"], parsers.checked(parsers.read_seq_len)] | None = _option(
        None, "N|auto", "Time the graph alone at this many tokens, and not whole requests. 128 where there are no rows."
    )
    percentile: Annotated[float | Literal["mean"], parsers.checked(parsers.read_percentile)] | None = _option(
        None, "P|mean", "Which request must fit: 95, or mean for --speedup. With --seq-len, which run: 50."
    )
    headroom: Annotated[float | None, parsers.checked(parsers.read_headroom), PlainSerializer(as_percentage)] = _option(
        None, "auto|15%", "Room for the device's slow spells. auto is what profiling saw, or 5% under --speedup."
    )
    precision: Literal["auto", "fp32", "int8"] = _option("auto", "NAME", "fp32, int8, or auto for the better.")
    predictor: Literal["prices", "mlp"] = _option("prices", "NAME", "prices for each kind of work, or the paper's mlp.")
    probes: Annotated[int, Field(ge=12, le=10**4), Number] = _option(64, "N", "Shapes to time in each precision.")

    latency: Annotated[tuple[tuple[float, ...], ...], parsers.each(parsers.read_latency)] = _option(
        (), "20ms[,...]", "Latency budgets, one model for each. 5ms+80ms is one budget for two devices."
    )
    speedup: Annotated[tuple[float, ...], parsers.each(units.parse_speedup)] = _option(
        (), "10x[,...]", "Budgets as speed-ups of the mean request over the teacher's in fp32."
    )
    max_size: Annotated[int, parsers.checked(units.parse_size)] | None = _option(
        None, "20MB", "The largest model.onnx."
    )
    max_drop: Annotated[float, parsers.checked(units.parse_percentage)] | None = _option(
        None,
        "2%",
        "Fail if the score is this many points below the teacher's, or in `eval` below that of --against or at export. "
        "With no budget, find the fastest.",
    )
    trials: Annotated[Count, Field(le=10**6)] = _option(
        60, "N", "Architectures to score for each budget. 25 with --strategy fast, 40 in evolve."
    )
    space: Literal["full", "stock", "mlm", "kd"] | None = _option(
        None,
        "NAME",
        "full, stock (shapes that transformers loads), or the paper's mlm or kd. The objective's own if not given.",
    )
    strategy: Literal["refine", "tpe", "random", "evolution", "fast"] = _option(
        "refine", "NAME", "Search by: refine, tpe, random, or the paper's evolution or fast."
    )
    students: Annotated[tuple[ModelName, ...], BeforeValidator(parsers.listed)] = _option(
        (), "MODEL[,...]", "Pretrained models to race against --model, or same for none. Small ones if not given."
    )
    score_on: Annotated[tuple[File, ...], BeforeValidator(parsers.read_files)] = _option(
        (), "FILE[,...]", "Score a general supernet's subnets by a short fine-tuning on these tasks."
    )
    score_steps: Count = _option(100, "N", "Steps in each of those fine-tunings.")
    storage: Annotated[SecretStr, BeforeValidator(parsers.read_address)] | None = _option(
        None, "URL", "Share the study with other workers, as in postgresql://user@host/db."
    )
    study: Annotated[str, Field(min_length=1, max_length=200)] = _option("tinysearch", "NAME", "Its name in --storage.")

    arch: Annotated[Architecture, parsers.checked(read_architecture)] | None = _option(
        None, "ARCH", "layers-hidden-ffn-heads-qkv, JSON, a file holding either, or a preset such as s1."
    )
    out: UserPath = _option(
        Path("tinysearch-export"),
        "PATH",
        "The export folder, tinysearch-export if not given; for `profile`, `predict`, `eval`, `review` "
        "and `report`, a file.",
    )
    overwrite: bool = _option(False, "", "Replace something different in --out.")
    portable: bool = _option(False, "", "Write only standard ONNX operators, for other runtimes.")
    word_bits: Annotated[int | None, parsers.checked(parsers.read_word_bits)] = _option(
        None,
        "N",
        "Bits for each number of the word embeddings: 1, 2, 3, 4, 8 or 32. As few as do no harm if not given.",
    )
    format: Annotated[tuple[Literal["onnx", "web", "hf"], ...], BeforeValidator(parsers.listed)] = _option(
        ("onnx",),
        "onnx[,web,hf]",
        "web adds a page that runs the model in a browser, and hf the weights as safetensors.",
    )
    max_fpr: Annotated[float, parsers.checked(parsers.read_rate), Field(ge=0, lt=1)] | None = _option(
        None, "1%", "Set a threshold that keeps to this false-positive rate on validation rows."
    )
    min_recall: Annotated[float, parsers.checked(parsers.read_rate), Field(gt=0, le=1)] | None = _option(
        None, "95%", "Set a threshold that reaches this recall on validation rows."
    )
    reject: Annotated[float, parsers.checked(parsers.read_rate), Field(gt=0, lt=1)] | None = _option(
        None, "5%", "Give no label to text that fits no class, at the price of this share of the text that does."
    )
    min_precision: Annotated[float, parsers.checked(parsers.read_rate), Field(gt=0, lt=1)] | None = _option(
        None, "98%", "Answer only where this share of answers is right, and give no label elsewhere."
    )
    min_score: Annotated[float, parsers.checked(parsers.read_rate), Field(ge=-1, le=1)] | None = _option(
        None, "0.9", "Fail if the score is below this, or at export no better than guessing, or clearly below TF-IDF's."
    )
    allow_no_gain: bool = _option(False, "", "Export a searched model even if it scores no better than guessing.")
    quote_rows: bool = _option(False, "", "Quote the test rows on which the model and its teacher differ.")
    top: Count | None = _option(None, "N", "Give the N likeliest classes.")
    explain: bool = _option(False, "", "Give the words that moved each answer most.")
    rows: Count | None = _option(None, "N", "How many unlabelled rows to list. Five for each class if not given.")
    against: ModelName | None = _option(None, "OTHER", "Compare with another export, a fine-tuned model, or teacher.")

    host: Annotated[str, Field(min_length=1)] = _option(
        "127.0.0.1", "ADDRESS", "Where to listen. 0.0.0.0 is everywhere."
    )
    port: Annotated[int, Field(ge=0, lt=2**16), Number] = _option(8080, "N", "The port. 0 takes any free one.")
    api_key: SecretStr | None = _option(None, "KEY", "Ask clients for this key. TINYSEARCH_API_KEY gives it unseen.")
    allow_no_key: bool = _option(False, "", "Listen beyond loopback with no --api-key, open to whoever can reach it.")
    allow_origin: Annotated[tuple[str, ...], BeforeValidator(parsers.listed)] = _option(
        (), "ORIGIN[,...]", "Let the pages of these sites, such as https://example.org, call the server. * is any."
    )
    max_body: Annotated[int, parsers.checked(units.parse_size)] = _option(2_000_000, "2MB", "The largest request.")
    max_queue: Count = _option(256, "N", "The most requests in hand at once.")
    max_rows: Count = _option(256, "N", "The most rows in a request.")

    _stated: frozenset[str] = frozenset()
    _flagged: frozenset[str] = frozenset()

    def select(self, kind: type[T]) -> T:
        """The few settings that some lower code uses: a dataclass with fields of their names, or of other such."""
        fields = get_type_hints(kind).items()
        return kind(
            **{
                n: self.select(of) if isinstance(of, type) and is_dataclass(of) else getattr(self, n)
                for n, of in fields
            }
        )

    def defaulting_to(self, values: Mapping[str, Any]) -> "Settings":
        """With these values in place of any that were not stated."""
        return self.model_copy(update={name: value for name, value in values.items() if name not in self._stated})

    def for_tuning(self, **problem: object) -> "Settings":
        """For plain fine-tuning, with no teacher and no altered row. `problem` names the model and the data."""
        shared = self.model_dump(include=self.model_fields_set.intersection(_TUNING_SETTINGS))
        own = Settings.model_validate(shared | problem | {"new_head": True, "augment": False})
        return own.model_copy(update={"checkpoint_every": self.checkpoint_every})

    @property
    def flagged(self) -> frozenset[str]:
        """The names that this command gave."""
        return self._flagged

    @property
    def stated(self) -> frozenset[str]:
        """Those, and the names that its config file gave."""
        return self._stated

    @property
    def given(self) -> frozenset[str]:
        """Those, and the names that the workdir remembered."""
        return frozenset(self.model_fields_set)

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

    def remembered(self, names: tuple[str, ...]) -> dict[str, Any]:
        """These settings as a workdir stores them. None forgets one that was never stated."""
        stated = self.model_dump(mode="json", include=set(names) & self.model_fields_set)
        return {name: stated.get(name) for name in names}

    def remember(self, names: tuple[str, ...], supernet: str | None = None) -> None:
        Workdir(self.workdir).remember(self.remembered(names), supernet=supernet)


# Naming devices afresh sets aside all that was said of the last ones. --via and --python alone only amend it.
DEVICE_NAMES = ("device", "profile")
DEVICE_SETTINGS = (*DEVICE_NAMES, "via", "python")


# What a workdir remembers. Another model or data file sets aside its own group.
SERVING_SETTINGS = (*DEVICE_SETTINGS, "timeout", "threads", "batch", "seq_len", "percentile", "precision", "headroom")
# What a search's winners keep for their export.
WINNER_SETTINGS = (*DEVICE_SETTINGS, "headroom")
_TASK_SETTINGS = ("label_map", "task", "metric", "objective")
MODEL_SETTINGS = ("model", "teacher", "new_head", "pooling", "query_prefix", "passage_prefix", "init", *_TASK_SETTINGS)
FILE_SETTINGS = ("data", "valid", "test", "unlabeled")
DATA_SETTINGS = (
    *FILE_SETTINGS,
    "text",
    "pair",
    "label",
    "encoding",
    "group",
    "classes",
    "negative",
    "abstain",
    *_TASK_SETTINGS,
)
# These may differ from one verb to the next, for one supernet.
INCIDENTAL_SETTINGS = ("seed", "accelerator", "token_budget", "draws", "space")
TRAINING_SETTINGS = (*MODEL_SETTINGS, *DATA_SETTINGS, *INCIDENTAL_SETTINGS, "long_text", "max_length", "augment")
_TUNING_SETTINGS = ("seed", "accelerator", "token_budget", "chunks", "max_length", "pooling")
