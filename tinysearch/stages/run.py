"""`tinysearch run`: every stage in turn, inside one allowance of time, reusing what is finished."""

from tinysearch.architectures.grid import space_named
from tinysearch.config.clock import Allowance
from tinysearch.config.settings import TRAINING_SETTINGS, Settings
from tinysearch.errors import InputError
from tinysearch.exporting.exporter import export, export_folders
from tinysearch.exporting.thresholds import wanted_detector
from tinysearch.profiling.devices import open_fleet
from tinysearch.profiling.targets import Fleet
from tinysearch.results import ExportResult, SearchResult
from tinysearch.serving.folder import different_export, existing_manifest
from tinysearch.stages.budgets import budget_names, read_budgets, require_budget, seeks_fastest
from tinysearch.stages.search import open_database, read_search, search, search_path, searched_space
from tinysearch.stages.text_materials import open_materials
from tinysearch.study.budget import PricedSpace
from tinysearch.study.finalists import Timer
from tinysearch.study.winners import check_architecture
from tinysearch.supernet.finetuning import finetune
from tinysearch.supernet.job import Job, TaskJob
from tinysearch.supernet.records import Supernet
from tinysearch.supernet.training import finished_supernet, prepare_job, train
from tinysearch.tasks import task_for
from tinysearch.tokenization.tokens import tokenize
from tinysearch.tokenization.vocabulary import trim_vocabulary
from tinysearch.tokenization.windows import encode
from tinysearch.workdir import Workdir

# Shares of the time that is left when each stage begins.
_PROFILE_SHARE = 0.08
_TRAIN_SHARE = 0.6
_SEARCH_SHARE = 0.3
_EXPORT_SECONDS = 10.0


def run(workdir: Workdir, settings: Settings, allowance: Allowance) -> ExportResult:
    if settings.arch is None:
        require_budget(settings)
    elif settings.latency or settings.speedup or settings.max_size:
        raise InputError("--arch skips the search, so a budget would not be kept. Give one or the other.")
    if settings.score_on and settings.objective == "task":
        raise InputError("--score-on is for --objective mlm or kd. Leave it out.")
    if absent := [path for path in settings.score_on if not path.exists()]:
        raise InputError(f"--score-on: {absent[0]} does not exist. Check the path.")
    open_database(settings, None)
    job = prepare_job(workdir, settings)
    _check_before_training(workdir, job, settings, allowance.share(_PROFILE_SHARE))

    train(workdir, job, settings, allowance.share_of_time(_TRAIN_SHARE), any_length=settings.steps is None)
    test_tokens = _test_tokens(job)
    # The later stages load their own weights, and these are as large again.
    del job
    # Done now, the teacher's unanswered test rows take their time from later training and not from beyond the cap.
    if settings.objective == "task":
        open_materials(Supernet.required(workdir), settings).teacher_score("test")
    # These have had their effect, and stating them again would have `finetune` read the data again.
    settings = settings.no_longer_stating(TRAINING_SETTINGS)
    found = None if settings.arch else search(workdir, settings, allowance.share(_SEARCH_SHARE), reuse=True)
    finetune(workdir, settings, allowance.reserving(_export_seconds(found, test_tokens)), reuse=True)
    # When --max-drop steered the search it held on validation rows; test rows then only report.
    return export(
        workdir, settings.model_copy(update={"max_drop": None}) if found and seeks_fastest(settings) else settings
    )


def _check_before_training(workdir: Workdir, job: Job, settings: Settings, allowance: Allowance) -> None:
    """Refuse now whatever would otherwise fail after all the training."""
    spec, largest, served = job.record.spec, job.encoder.architecture, job.record.served
    if isinstance(job, TaskJob):
        wanted_detector(task_for(job.record.goal), job.rows, settings)
    if isinstance(job, TaskJob) and settings.vocab_size:
        trimmed, kept = trim_vocabulary(job.tokenizer, job.rows.train.texts + job.rows.unlabeled, settings.vocab_size)
        spec, served = spec.with_vocabulary(len(kept)), served.reading(tokenize(trimmed, job.rows.train.texts))
    with open_fleet(settings, served, remember=True) as fleet:
        _check_out(workdir, job, settings, fleet)
        if settings.arch:
            check_architecture(job.record, settings.arch)
            return
        budgets = read_budgets(settings, job.record.teacher_shape, fleet)
        fleet.cover(spec, largest, settings.probes, allowance)
        space = searched_space(space_named(settings.space_name, spec, largest), settings)
        Timer(PricedSpace(spec, space, fleet)).require_possible(budgets)


def _check_out(workdir: Workdir, job: Job, settings: Settings, fleet: Fleet) -> None:
    """An export already in --out may stay only if this run will reuse all that led to it."""
    supernet = finished_supernet(workdir, job, settings, any_length=settings.steps is None)
    names = [""] if settings.arch else budget_names(settings)
    for name, folder in zip(names, export_folders(settings, names), strict=True):
        existing = existing_manifest(folder, overwrite=settings.overwrite)
        if existing is None:
            continue
        if supernet is None or supernet.key != existing.supernet:
            raise different_export(folder)
        path = search_path(supernet, name, settings, fleet)
        if existing.arch != (settings.arch or (read_search(path).arch if path.exists() else None)):
            raise different_export(folder)


def _test_tokens(job: Job) -> int:
    if not isinstance(job, TaskJob):
        return job.record.row_counts["test"] * job.record.max_length
    return int(encode(job.tokenizer, task_for(job.record.goal), job.rows.test.texts).windows.lengths.sum())


def _export_seconds(found: SearchResult | None, test_tokens: int) -> float:
    """Checking and timing each file, then scoring the test rows at the speed that the search measured."""
    if found is None:
        return 2 * _EXPORT_SECONDS
    runs = test_tokens / (found.serving.batch * found.serving.seq_len)
    return sum(
        _EXPORT_SECONDS + runs * (each.measured_ms or each.predicted_ms) / 1000 for each in found.results or (found,)
    )
