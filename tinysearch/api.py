"""The verbs. Each takes the command line's flags as keywords, with `_` for `-`.

Stages are imported only when called, so that light verbs never load torch.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack

from tinysearch import results
from tinysearch.config import options as opt
from tinysearch.config.clock import Allowance
from tinysearch.config.ranks import world_size
from tinysearch.config.repeating import note_command
from tinysearch.config.resolve import resolve_settings
from tinysearch.config.settings import Settings
from tinysearch.errors import InputError
from tinysearch.workdir import Workdir

if TYPE_CHECKING:
    from tinysearch.serving.model import Model

_SPLITS = {"valid": "validation", "test": "test"}

R = TypeVar("R")


def run(**options: Unpack[opt.RunOptions]) -> results.ExportResult:
    """Train, profile, search, finetune and export. Finished stages are reused."""

    def stage(workdir: Workdir, settings: Settings, allowance: Allowance) -> results.ExportResult:
        from tinysearch.stages.run import run

        return run(workdir, settings, allowance)

    return _work("run", options, opt.RunOptions, stage)


def train(**options: Unpack[opt.TrainOptions]) -> results.TrainResult:
    """Train the supernet from which every budget's model is cut."""

    def stage(workdir: Workdir, settings: Settings, allowance: Allowance) -> results.TrainResult:
        from tinysearch.supernet.training import prepare_job, train

        if settings.arch and settings.init != "random":
            if options.get("arch"):
                raise InputError(
                    "In `train`, --arch is the shape of random weights. Give --init random, or leave it out."
                )
            settings = settings.model_copy(update={"arch": None})
        any_length = settings.time is None and settings.steps is None
        return train(workdir, prepare_job(workdir, settings), settings, allowance, any_length=any_length)

    return _work("train", options, opt.TrainOptions, stage)


def profile(**options: Unpack[opt.ProfileOptions]) -> results.ProfileResult:
    """Time probe graphs on the device, and fit the latency predictor."""

    def stage(workdir: Workdir, settings: Settings, allowance: Allowance) -> results.ProfileResult:
        from tinysearch.stages.profile import profile

        return profile(workdir, settings, allowance)

    return _work("profile", options, opt.ProfileOptions, stage, superseded=("out", "time"))


def search(**options: Unpack[opt.SearchOptions]) -> results.SearchResult:
    """Find the most accurate subnet that measures within the budget."""

    def stage(workdir: Workdir, settings: Settings, allowance: Allowance) -> results.SearchResult:
        from tinysearch.stages.search import search

        return search(workdir, settings, allowance)

    return _work("search", options, opt.SearchOptions, stage)


def evolve(**options: Unpack[opt.EvolveOptions]) -> results.EvolveResult:
    """Evolve what each layer computes: attention's formula, or a convolution. --steps is for each candidate."""

    def stage(workdir: Workdir, settings: Settings, allowance: Allowance) -> results.EvolveResult:
        from tinysearch.stages.evolve import evolve

        return evolve(workdir, settings, allowance)

    return _work("evolve", options, opt.EvolveOptions, stage)


def finetune(**options: Unpack[opt.FinetuneOptions]) -> results.FinetuneResult:
    """Copy the chosen subnet out of the supernet and train it further. With --arch, --model needs no supernet."""

    def stage(workdir: Workdir, settings: Settings, allowance: Allowance) -> results.FinetuneResult:
        from tinysearch.supernet.finetuning import finetune

        return finetune(workdir, settings, allowance)

    return _work("finetune", options, opt.FinetuneOptions, stage)


def export(**options: Unpack[opt.ExportOptions]) -> results.ExportResult:
    """Write the chosen subnet as ONNX, checked, timed and scored."""

    def stage(workdir: Workdir, settings: Settings, _: Allowance) -> results.ExportResult:
        from tinysearch.exporting.exporter import export

        return export(workdir, settings)

    return _work("export", options, opt.ExportOptions, stage)


def glue(**options: Unpack[opt.GlueOptions]) -> results.GlueResult:
    """Fine-tune and score --model on each GLUE task in the folder --data."""

    def stage(workdir: Workdir, settings: Settings, allowance: Allowance) -> results.GlueResult:
        from tinysearch.stages.glue import glue

        return glue(workdir, settings, allowance)

    return _work("glue", options, opt.GlueOptions, stage, remember=False)


def report(**options: Unpack[opt.ReportOptions]) -> results.ReportResult:
    """Write one HTML page on the workdir's model, which needs no network."""
    settings = _settings(options, opt.ReportOptions, superseded=("out", "overwrite"))
    from tinysearch.reporting.page import report

    return report(Workdir(settings.workdir), settings)


def status(**options: Unpack[opt.StatusOptions]) -> results.StatusResult:
    """Say what the workdir holds, and what to run next."""
    settings = _settings(options, opt.StatusOptions, remember=False)
    from tinysearch.reporting.status import status

    return status(Workdir(settings.workdir))


def bench(folder: opt.PathName | None = None, **options: Unpack[opt.BenchOptions]) -> results.BenchResult:
    """Predict and measure the latency of an export, an architecture or any ONNX text encoder."""
    superseded = ("latency", "arch", "portable") if folder else ("latency",)
    settings = _settings(options, opt.BenchOptions, remember=folder is None, superseded=superseded)
    from tinysearch.stages.bench import bench_architecture, bench_path

    if folder is not None and settings.arch is None:
        return bench_path(Path(folder).expanduser(), settings)
    if folder is None and settings.arch is not None:
        return bench_architecture(settings.arch, settings)
    raise InputError("Give either an export folder, an ONNX file or --arch, such as --arch 4-384-1024-6-384.")


def eval(folder: opt.PathName, **options: Unpack[opt.EvalOptions]) -> results.EvalResult:
    """Score an export on a labelled file."""
    with _reading(options, opt.EvalOptions, split="test") as settings:
        from tinysearch.stages.serve import evaluate

        return evaluate(Path(folder).expanduser(), settings)


def predict(
    folder: opt.PathName,
    texts: str | Sequence[str | Sequence[str]] = (),
    **options: Unpack[opt.PredictOptions],
) -> results.PredictResult:
    """Run an export on texts, or on a file's rows. A model of pairs takes texts two at a time."""
    superseded = ("out", "overwrite", *["data"] * bool(len(texts)))
    with _reading(options, opt.PredictOptions, split="test", superseded=superseded) as settings:
        from tinysearch.stages.serve import predict

        return predict(Path(folder).expanduser(), [texts] if isinstance(texts, str) else texts, settings)


def data(file: opt.Source, **options: Unpack[opt.DataOptions]) -> results.DataResult:
    """Show how a file will be read. No model is loaded."""
    settings = _settings(options, opt.DataOptions, remember=False)
    from tinysearch.config.sources import as_file
    from tinysearch.stages.data import describe_data

    with TemporaryDirectory() as scratch:
        return describe_data(as_file(file, Path(scratch), split="train"), settings)


def load(folder: opt.PathName, *, backend: Literal["onnx", "torch"] = "onnx") -> "Model":
    """An export, ready to `predict`. Only the torch backend imports torch; it needs `export --format onnx,hf`."""
    from tinysearch.stages.serve import load

    return load(Path(folder).expanduser(), backend)


def _settings(
    options: Mapping[str, Any], kind: type, *, remember: bool = True, superseded: Sequence[str] = ()
) -> Settings:
    def locate(name: str, source: object, workdir: Path) -> Path:
        from tinysearch.config.sources import as_file

        return as_file(source, Workdir(workdir).inputs, split=_SPLITS.get(name, "train"))

    allowed = frozenset(kind.__annotations__)
    return resolve_settings(options, allowed, remember=remember, superseded=superseded, locate=locate)


@contextmanager
def _reading(
    options: Mapping[str, Any], kind: type, *, split: str, superseded: Sequence[str] = ()
) -> Iterator[Settings]:
    """For verbs that leave nothing in a workdir."""
    from tinysearch.config.sources import as_file

    with TemporaryDirectory() as scratch:
        yield resolve_settings(
            options,
            frozenset(kind.__annotations__),
            remember=False,
            superseded=superseded,
            locate=lambda _, source, __: as_file(source, Path(scratch), split=split),
        )


def _work(
    verb: str,
    options: Mapping[str, Any],
    kind: type,
    stage: Callable[[Workdir, Settings, Allowance], R],
    *,
    superseded: Sequence[str] = (),
    remember: bool = True,
) -> R:
    """Start the clock, so that even loading torch counts against --time, and hold the workdir."""

    def work() -> R:
        settings = _settings(options, kind, superseded=superseded, remember=remember)
        workdir = Workdir(settings.workdir)
        with workdir.locked(shared=verb == "search" and settings.storage is not None):
            result = stage(workdir, settings, Allowance.starting_now(settings.time, settings.steps))
            if remember:
                note_command(workdir, verb, settings, kind.__annotations__)
            return result

    if world_size() == 1:
        return work()
    from tinysearch.training.distributed import on_all_ranks

    return on_all_ranks(work)
