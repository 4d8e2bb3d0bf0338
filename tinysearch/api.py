"""The verbs. Each takes the command line's flags as keywords, with `_` for `-`.

A verb's code is imported only when it is called, so that light verbs never load torch.
"""

from collections.abc import Callable, Mapping, Sequence, Sized
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack, get_args

from tinysearch import results
from tinysearch.config import keywords as opt
from tinysearch.config.clock import Allowance
from tinysearch.config.ranks import world_size
from tinysearch.config.repeating import note_command
from tinysearch.config.resolve import resolve_settings
from tinysearch.config.settings import DEVICE_SETTINGS, SERVING_SETTINGS, Settings
from tinysearch.errors import InputError
from tinysearch.progress import warn
from tinysearch.workdir import Workdir
from tinysearch.workdir.data_files import changed_data

if TYPE_CHECKING:
    from tinysearch.exporting.model import Input, Model

_LATER_VERBS = ("search", "evolve", "finetune", "export")
_SPLITS = {"valid": "validation", "test": "test"}

R = TypeVar("R")


def run(**options: Unpack[opt.RunOptions]) -> results.ExportResult:
    """Train, profile, search, finetune and export. Finished stages are reused."""
    return _work(run, options)


def train(**options: Unpack[opt.TrainOptions]) -> results.TrainResult:
    """Make the teacher and the supernet, which every budget shares."""
    return _work(train, options)


def profile(**options: Unpack[opt.ProfileOptions]) -> results.ProfileResult:
    """Time probe graphs on the device, and fit the latency predictor."""
    return _work(profile, options, superseded=("out", "time"))


def search(**options: Unpack[opt.SearchOptions]) -> results.SearchResult:
    """Find the most accurate subnet that measures within the budget."""
    return _work(search, options)


def evolve(**options: Unpack[opt.EvolveOptions]) -> results.EvolveResult:
    """Evolve what each layer computes: attention's formula, or a convolution. --steps is for each candidate."""
    return _work(evolve, options)


def finetune(**options: Unpack[opt.FinetuneOptions]) -> results.FinetuneResult:
    """Copy the chosen subnet out of the supernet and train it further. With --arch, --model needs no supernet."""
    return _work(finetune, options)


def export(**options: Unpack[opt.ExportOptions]) -> results.ExportResult:
    """Write the chosen subnet as ONNX, checked, timed and scored."""
    return _work(export, options)


def glue(**options: Unpack[opt.GlueOptions]) -> results.GlueResult:
    """Fine-tune and score --model on each GLUE task in the folder --data."""
    return _work(glue, options, remember=False)


def report(**options: Unpack[opt.ReportOptions]) -> results.ReportResult:
    """Write one HTML page on the workdir's model, which needs no network."""
    settings = _settings(options, opt.ReportOptions, superseded=("out", "overwrite"))
    from tinysearch.verbs.report import report

    if fault := changed_data(Workdir(settings.workdir)):
        warn(fault)
    return report(Workdir(settings.workdir), settings)


def status(**options: Unpack[opt.CommonOptions]) -> results.StatusResult:
    """Say what the workdir holds, and what to run next."""
    settings = _settings(options, opt.CommonOptions, remember=False)
    from tinysearch.reporting.status import status

    return status(Workdir(settings.workdir))


def bench(folder: opt.PathName | None = None, **options: Unpack[opt.BenchOptions]) -> results.BenchResult:
    """Predict and measure the latency of an export, an architecture or any ONNX text encoder."""
    superseded = ("latency", "arch", "portable") if folder else ("latency",)
    settings = _settings(options, opt.BenchOptions, remember=folder is None, superseded=superseded)
    from tinysearch.verbs.bench import bench

    return bench(None if folder is None else Path(folder).expanduser(), settings)


def eval(folder: opt.PathName, **options: Unpack[opt.EvalOptions]) -> results.EvalResult:
    """Score an export on a labelled file, or compare it with another model on any file."""
    with TemporaryDirectory() as scratch:
        # A config file's limits are on the model that `run` makes.
        superseded = ("out", "overwrite", "min_score", "max_drop")
        settings = _settings(options, opt.EvalOptions, remember=False, superseded=superseded, scratch=scratch)
        from tinysearch.verbs.eval import eval

        return eval(Path(folder).expanduser(), settings)


def review(folder: opt.PathName, **options: Unpack[opt.ReviewOptions]) -> results.ReviewResult:
    """List a file's likely wrong labels, conflicts and mistakes, and the rows most worth labelling."""
    with TemporaryDirectory() as scratch:
        superseded = ("out", "overwrite")
        settings = _settings(options, opt.ReviewOptions, remember=False, superseded=superseded, scratch=scratch)
        from tinysearch.verbs.review import review

        return review(Path(folder).expanduser(), settings)


def predict(
    folder: opt.PathName,
    texts: "Input" = (),
    **options: Unpack[opt.PredictOptions],
) -> results.PredictResult:
    """Run an export on texts, or on a file's rows. A model of pairs takes texts two at a time."""
    if hasattr(texts, "columns") and options.get("data") is None:
        texts, options["data"] = (), texts
    has_texts = isinstance(texts, str) or not isinstance(texts, Sized) or len(texts) > 0
    superseded = ("out", "overwrite", *["data"] * (has_texts and texts is not None))
    with TemporaryDirectory() as scratch:
        settings = _settings(options, opt.PredictOptions, remember=False, superseded=superseded, scratch=scratch)
        from tinysearch.verbs.predict import predict

        return predict(Path(folder).expanduser(), texts if has_texts else None, settings)


def serve(folder: opt.PathName, **options: Unpack[opt.ServeOptions]) -> results.ServeResult:
    """Answer HTTP requests with an export, as text-embeddings-inference does, until stopped."""
    settings = _settings(options, opt.ServeOptions, remember=False)
    from tinysearch.verbs.serve import serve

    return serve(Path(folder).expanduser(), settings)


def data(file: opt.Source, **options: Unpack[opt.DataOptions]) -> results.DataResult:
    """Show how a file will be read. No model is loaded."""
    settings = _settings(options, opt.DataOptions, remember=False)
    from tinysearch.config.sources import as_file
    from tinysearch.verbs.data import data

    with TemporaryDirectory() as scratch:
        return data(as_file(file, Path(scratch), split="train"), settings)


def load(folder: opt.PathName, *, backend: Literal["onnx", "torch"] = "onnx", device: str = "cpu") -> "Model":
    """An export, ready to `predict`. Only the torch backend imports torch; it needs `export --format onnx,hf`."""
    from tinysearch.verbs.load import load

    return load(Path(folder).expanduser(), backend, device)


def _settings(
    options: Mapping[str, Any], kind: type, *, remember: bool = True, superseded: Sequence[str] = (), scratch: str = ""
) -> Settings:
    """Resolve a verb's options. Rows that are no file yet go to the workdir, or as test rows to a `scratch` folder."""

    def locate(name: str, source: object, workdir: Path) -> Path:
        from tinysearch.config.sources import as_file

        if scratch:
            return as_file(source, Path(scratch), split="test", typed=kind is opt.PredictOptions)
        return as_file(source, Workdir(workdir).inputs, split=_SPLITS.get(name, "train"))

    return resolve_settings(
        options, frozenset(kind.__annotations__), remember=remember, superseded=superseded, locate=locate
    )


def _work(
    verb: Callable[..., R], options: Mapping[str, Any], *, superseded: Sequence[str] = (), remember: bool = True
) -> R:
    """Run the function of this name in `verbs`, holding the workdir. Even loading torch counts against --time."""
    name, (kind,) = verb.__name__, get_args(verb.__annotations__["options"])

    def work() -> R:
        settings = _settings(options, kind, superseded=superseded, remember=remember)
        workdir = Workdir(settings.workdir)
        with workdir.locked(shared=name == "search" and settings.storage is not None):
            allowance = Allowance.starting_now(settings.time, settings.steps)
            if name in _LATER_VERBS and "data" not in settings.stated and (fault := changed_data(workdir)):
                raise InputError(fault)
            with workdir.forgetting_on_error(SERVING_SETTINGS, (*DEVICE_SETTINGS, "timeout")):
                result: R = getattr(import_module(f"tinysearch.verbs.{name}"), name)(workdir, settings, allowance)
            if remember:
                note_command(workdir, name, settings, kind.__annotations__)
            return result

    if world_size() == 1:
        return work()
    from tinysearch.training.distributed import on_all_ranks

    return on_all_ranks(work)
