"""`tinysearch run`: every step in turn, inside one allowance of time, reusing what is finished."""

from tinysearch.architectures.grid import space_named
from tinysearch.config.clock import Allowance
from tinysearch.config.settings import SERVING_SETTINGS, TRAINING_SETTINGS, Settings
from tinysearch.errors import InputError
from tinysearch.exporting.baselines import baseline_outputs
from tinysearch.exporting.exporter import ExportConfig, export_folders
from tinysearch.exporting.thresholds import ThresholdConfig, wanted_detector
from tinysearch.exporting.web import require_web
from tinysearch.profiling.devices import DeviceConfig, open_fleet
from tinysearch.profiling.targets import Fleet
from tinysearch.results import ExportResult, SearchResult
from tinysearch.serving.folder import different_export, existing_manifest
from tinysearch.study.budget import BudgetConfig, PricedSpace, read_budgets
from tinysearch.study.finalists import Timer
from tinysearch.study.searches import SearchConfig, open_database, read_search, search_path, searched_space
from tinysearch.supernet.job import Job, TaskJob
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.supernet.planning import warn_if_time_is_short
from tinysearch.supernet.records import SAME_STUDENT
from tinysearch.supernet.starts import require_starts
from tinysearch.supernet.training import finished_supernet, train_or_reuse
from tinysearch.tasks import task_for
from tinysearch.tokenization import encode, tokenize, trim_vocabulary
from tinysearch.training.loop import TrainerConfig
from tinysearch.verbs.export import export
from tinysearch.verbs.finetune import finetune
from tinysearch.verbs.search import search, with_vocabulary_to_fit
from tinysearch.verbs.train import make_current, prepare_job
from tinysearch.workdir import Workdir

# Shares of the time that is left when each step begins.
_PROFILE_SHARE = 0.05
_TRAIN_SHARE = 0.6
# Where every budget holds this much of the model, a refit loses little, and the time is better spent on the teacher.
_MOSTLY_KEPT, _TEACHER_SHARE = 0.5, 0.9
_EXPORT_SECONDS = 18.0


def run(workdir: Workdir, settings: Settings, allowance: Allowance) -> ExportResult:
    _check_settings(settings)
    job = prepare_job(workdir, settings)
    if not finished_supernet(workdir, job, any_length=settings.steps is None):
        warn_if_time_is_short(job, budgets=len(settings.select(BudgetConfig).names))
    settings = with_vocabulary_to_fit(workdir, settings, job.student)
    kept = _check_before_training(workdir, job, settings, allowance.share(_PROFILE_SHARE))

    is_teacher_bound = isinstance(job, TaskJob) and job.needs_tuning and kept >= _MOSTLY_KEPT
    training = allowance.share_of_time(_TEACHER_SHARE if is_teacher_bound else _TRAIN_SHARE)
    supernet, _ = train_or_reuse(workdir, job, training, any_length=settings.steps is None)
    make_current(supernet, job, settings, training)
    test_tokens = _test_tokens(job)
    # The later steps load their own weights, and these are as large again.
    del job
    if settings.objective == "task":
        _score_rivals(TaskSupernet(supernet, settings.select(TrainerConfig), None))
    # These have had their effect, and stating them again would have `finetune` read the data again.
    settings = settings.no_longer_stating(TRAINING_SETTINGS)
    found = None if settings.arch else search(workdir, settings, allowance, reuse=True)
    finetune(workdir, settings, allowance.reserving(_export_seconds(found, test_tokens)), reuse=True)
    # When --max-drop steered the search it held on validation rows; test rows then only report.
    only_reports = found and settings.select(BudgetConfig).seeks_fastest
    return export(workdir, settings.model_copy(update={"max_drop": None}) if only_reports else settings)


def _check_settings(settings: Settings) -> None:
    if settings.arch is None:
        settings.select(BudgetConfig).require_any()
    elif settings.select(BudgetConfig).has_limit:
        raise InputError("--arch skips the search, so a budget would not be kept. Give one or the other.")
    if settings.word_bits and settings.max_size:
        raise InputError("--max-size chooses the word embeddings' bits. Leave out --word-bits.")
    if settings.score_on and settings.objective == "task":
        raise InputError("--score-on is for --objective mlm or kd. Leave it out.")
    if absent := [path for path in settings.score_on if not path.exists()]:
        raise InputError(f"--score-on: {absent[0]} does not exist. Check the path.")
    if settings.arch and {*settings.students} - {SAME_STUDENT}:
        raise InputError("--arch keeps to --model, so --students cannot race. Give one of the two.")
    settings.select(SearchConfig).require_possible_race()
    require_starts(settings.students)
    open_database(settings.select(SearchConfig), None)


def _check_before_training(workdir: Workdir, job: Job, settings: Settings, allowance: Allowance) -> float:
    """Refuse now whatever would otherwise fail after all the training. Gives the share of the model that will fit."""
    spec, largest, lengths = job.student.spec, job.encoder.architecture, job.student.text_lengths
    if "web" in settings.format:
        require_web(job.problem.task_spec, job.tokenizer)
    if isinstance(job, TaskJob):
        wanted_detector(task_for(job.problem.task_spec), job.rows, settings.select(ThresholdConfig))
    if isinstance(job, TaskJob) and settings.vocab_size:
        trimmed, kept = trim_vocabulary(job.tokenizer, job.rows.train.texts + job.rows.unlabeled, settings.vocab_size)
        spec, lengths = spec.with_vocabulary(len(kept)), lengths.reading(tokenize(trimmed, job.rows.real_texts))
    with open_fleet(settings.select(DeviceConfig), lengths) as fleet:
        settings.remember(SERVING_SETTINGS)
        _check_out(workdir, job, settings, fleet)
        if settings.arch:
            job.student.check(settings.arch)
            return settings.arch.matrix_weights / largest.matrix_weights
        budgets = read_budgets(settings.select(BudgetConfig), job.student.teacher_shape, fleet)
        fleet.cover(spec, largest, settings.probes, allowance)
        space = searched_space(space_named(settings.space_name, spec, largest), settings.strategy)
        Timer(priced := PricedSpace(spec, space, fleet, settings.max_size)).require_possible(budgets)
        return 1 / max(priced.use(largest, priced.roomiest_precision(each), each) for each in budgets)


def _check_out(workdir: Workdir, job: Job, settings: Settings, fleet: Fleet) -> None:
    """An export already in --out may stay only if this run will reuse all that led to it."""
    supernet = finished_supernet(workdir, job, any_length=settings.steps is None)
    names = [""] if settings.arch else settings.select(BudgetConfig).names
    for name, folder in zip(names, export_folders(settings.select(ExportConfig), names), strict=True):
        existing = existing_manifest(folder, overwrite=settings.overwrite)
        if existing is None:
            continue
        if supernet is None or supernet.key != existing.supernet:
            raise different_export(folder)
        path = search_path(supernet, name, settings.select(SearchConfig), fleet)
        if existing.arch != (settings.arch or (read_search(path).arch if path.exists() else None)):
            raise different_export(folder)


def _score_rivals(loaded: TaskSupernet) -> None:
    """Done now, they take their time from later training and not from beyond the cap."""
    loaded.teacher_score("test")
    baseline_outputs(loaded)


def _test_tokens(job: Job) -> int:
    if not isinstance(job, TaskJob):
        return job.problem.row_counts["test"] * job.student.max_length
    return int(encode(job.tokenizer, task_for(job.problem.task_spec), job.rows.test.texts).windows.lengths.sum())


def _export_seconds(found: SearchResult | None, test_tokens: int) -> float:
    """Checking and timing each file, then scoring the test rows at the speed that the search measured."""
    if found is None:
        return 2 * _EXPORT_SECONDS
    runs = test_tokens / (found.serving.batch * found.serving.seq_len)
    return sum(
        _EXPORT_SECONDS + runs * (each.measured_ms or each.predicted_ms) / 1000 for each in found.results or (found,)
    )
