"""Everything that training needs, read and checked before any long work starts."""

from dataclasses import asdict, dataclass, replace

from tokenizers import Tokenizer

from tinysearch.architectures.grid import PAPER_SPACES
from tinysearch.config.settings import Settings
from tinysearch.errors import InputError, first_few, flag
from tinysearch.model import hub
from tinysearch.model.encoder import Encoder
from tinysearch.model.pretrained import Pretrained, can_be_cut, load_pretrained, trained_tasks
from tinysearch.model.sentence import read_embedder
from tinysearch.problem.definition import choose_goal, fit_to_goal, with_every_class
from tinysearch.problem.rows import as_embedder_reads, gather_rows, read_training_file, with_enough_validation
from tinysearch.problem.teachers import OwnNetwork, Teacher, Trained, load_trained
from tinysearch.profiling.lengths import TextLengths
from tinysearch.progress import say, warn
from tinysearch.stages.data import report_cut
from tinysearch.supernet.records import OutsideTeacher, Rows, Shape, TeacherRecord
from tinysearch.tasks import TASKS, task_for
from tinysearch.tasks.spec import Fit, TaskName, TaskSpec
from tinysearch.tokenization.tokens import cutting_at
from tinysearch.tokenization.windows import encode
from tinysearch.training.accelerator import Accelerator
from tinysearch.workdir import fingerprint

# What learns from a --model that cannot be cut. A vocabulary this large is a multilingual model's.
STUDENT = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_STUDENT = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MULTILINGUAL_VOCABULARY = 200_000


@dataclass(frozen=True)
class Job:
    """`key` fingerprints the inputs, and `encoder` has the goal's outputs."""

    key: str
    record: TeacherRecord
    encoder: Encoder
    tokenizer: Tokenizer
    accelerator: Accelerator


@dataclass(frozen=True)
class TaskJob(Job):
    """The head is untrained if `needs_tuning`."""

    rows: Rows
    needs_tuning: bool
    sorts: bool
    outside_teacher: Teacher | None


def prepare_task_job(settings: Settings) -> TaskJob:
    model, teacher = _student_and_teacher(settings)
    hints = trained_tasks(teacher)
    dataset = read_training_file(settings, hints)
    if dataset.columns.label is None and dataset.task not in hints and settings.task != "embedding":
        raise _nothing_to_learn(settings, teacher)
    rows = gather_rows(dataset, settings)
    known = next((part for part in (rows.train, rows.valid, rows.test) if part.labels), rows.train)

    pretrained, own_tokenizer = load_pretrained(model), hub.load_tokenizer(model)
    require_embeddings(model, own_tokenizer.backend_tokenizer, pretrained)
    pretrained = replace(pretrained, encoder=as_it_starts(pretrained.encoder, settings))
    from_random = settings.init == "random"
    accelerator = Accelerator.choose(settings.accelerator, pretrained.encoder.architecture.hidden)
    usual_length = read_embedder(teacher).max_length if dataset.task == "embedding" else None
    positions = pretrained.encoder.spec.backbone.positions
    max_length = settings.within("max_length", positions, usual_length or TASKS[dataset.task].usual_length)

    has_head = teacher != model or _has_usable_head(pretrained, dataset.task, hints, settings)
    is_outside, trained = teacher != model or (has_head and from_random), None
    if has_head:
        trained = load_trained(teacher, dataset.task, max_length, accelerator, None if is_outside else pretrained)
    goal = choose_goal(dataset.task, known, trained, settings)
    # Nothing is fitted to test rows, though their labels' names still have to be matched.
    evidence = rows.train if known is rows.test and goal.task == "regression" else known
    fit = fit_to_goal(trained, goal, evidence, settings, outside=is_outside) if trained else None
    if trained and fit and known is not rows.train:
        goal, fit = with_every_class(trained, goal, fit, settings)
    if fit is None:
        _allow_new_head(trained, teacher, is_outside, rows, settings)
    needs_tuning = is_outside or fit is None
    encoder = _encoder(pretrained, trained, None if is_outside else fit, goal, settings).to(accelerator.device)
    tokenizer = cutting_at(
        trained.tokenizer if trained and not is_outside else own_tokenizer.backend_tokenizer, max_length
    )

    task, columns = task_for(goal), dataset.columns
    if goal.task == "embedding":
        rows, columns = as_embedder_reads(rows, goal), replace(columns, text=columns.text[:1])
    counts = {"train": len(rows.train), "valid": len(rows.valid), "test": len(rows.test)}
    _announce(goal, counts, rows)
    windows = encode(tokenizer, task, rows.train.texts + rows.valid.texts + rows.test.texts).windows
    cure = "Raise --max-length" + ("" if goal.windows or goal.task == "embedding" else ", or give --long-text max,")
    report_cut(windows.rows_cut, sum(counts.values()), max_length, f"{cure} to read more.")
    rows = with_enough_validation(rows, encode(tokenizer, task, rows.valid.texts))

    record = TeacherRecord(
        model=hub.public_name(model),
        model_settings=hub.model_settings(hub.load_config(model)),
        tokenizer_settings=hub.tokenizer_settings(own_tokenizer),
        shape=Shape(encoder.spec, encoder.architecture),
        outside=_outside_record(teacher, trained, fit) if is_outside and trained and fit else None,
        goal=goal,
        columns=columns,
        max_length=max_length,
        row_counts=counts,
        rows_cut=windows.rows_cut,
        lengths=TextLengths().reading(windows).lengths,
        tuning=None,
        from_random=from_random,
    )
    sorts = not pretrained.is_supernet and settings.space_name not in PAPER_SPACES
    contents = [(part.texts, part.labels) for part in (rows.train, rows.valid, rows.test)]
    origins = [*map(hub.revision, (model, teacher)), needs_tuning, sorts]
    key = job_key(record, origins, contents, rows.unlabeled, rows.requested, settings.label_map, settings.seed)
    outside = trained.teacher(task, fit) if is_outside and trained and fit else None
    return TaskJob(key, record, encoder, tokenizer, accelerator, rows, needs_tuning, sorts, outside)


def job_key(record: TeacherRecord, *inputs: object) -> str:
    # The settings are left out, since they vary with the version of transformers and the revisions cover them.
    return fingerprint(
        asdict(replace(record, model="", outside=None, model_settings={}, tokenizer_settings={})), inputs
    )


def as_it_starts(encoder: Encoder, settings: Settings) -> Encoder:
    """With random weights if they are asked for. Those, and the paper's spaces, scale scores as the paper does."""
    if settings.init == "random" or settings.space_name in PAPER_SPACES:
        spec = replace(encoder.spec, backbone=replace(encoder.spec.backbone, scales_by_kept_size=True))
        encoder = replace(encoder, spec=spec)
    if settings.init != "random":
        return encoder
    shape = settings.arch or encoder.architecture
    if encoder.spec.backbone.rotary_bases and any(each.mixer and each.mixer.head_size % 2 for each in shape.layers):
        raise InputError(f"This model's positions are rotary, so a head's size must be even, unlike those of {shape}.")
    return encoder.randomised(shape, settings.seed)


def require_model_and_data(settings: Settings) -> str:
    if absent := [flag(name) for name in ("model", "data") if getattr(settings, name) is None]:
        raise InputError(
            f"Training needs {' and '.join(absent)}, as in --model distilbert/distilbert-base-uncased --data train.csv."
        )
    assert settings.model
    return settings.model


def _student_and_teacher(settings: Settings) -> tuple[str, str]:
    config = hub.load_config(model := require_model_and_data(settings))
    if settings.teacher or can_be_cut(config) or not (config.architectures and trained_tasks(model)):
        return model, settings.teacher or model
    student = MULTILINGUAL_STUDENT if getattr(config, "vocab_size", 0) >= _MULTILINGUAL_VOCABULARY else STUDENT
    say(
        f"A {config.model_type} model cannot be cut, so it becomes the teacher of {student}. "
        "For another student, give that as --model and this one as --teacher."
    )
    return student, model


def require_embeddings(name: str, tokenizer: Tokenizer, pretrained: Pretrained) -> None:
    if tokenizer.get_vocab_size() > (embedded := pretrained.encoder.spec.backbone.vocabulary):
        raise InputError(
            f"The tokenizer of {name!r} has {tokenizer.get_vocab_size()} tokens, but the model has embeddings "
            f"for {embedded}. Save the tokenizer that it was trained with beside it."
        )


def _has_usable_head(pretrained: Pretrained, task: TaskName, hints: tuple[TaskName, ...], settings: Settings) -> bool:
    if task == "embedding" and task not in hints:
        warn("The model is no sentence-transformers one, so its vector is taken to be the mean of its tokens.")
    return task == "embedding" or (task in hints and pretrained.classes is not None and not settings.new_head)


def _allow_new_head(trained: Trained | None, name: str, is_outside: bool, rows: Rows, settings: Settings) -> None:
    """Refuse, or say why, where the model's own head does not serve."""
    unsuited = f"The outputs of {name!r} ({first_few(trained.classes)}) do not match the labels" if trained else ""
    if is_outside or (trained and (settings.label_map or not rows.train.labels)):
        raise InputError(f"{unsuited}. Give a class for each label with --label-map, or a model that suits them.")
    if not rows.train.labels:
        raise _nothing_to_learn(settings, name)
    if trained:
        warn(f"{unsuited}, so it gets a new head.")


def _nothing_to_learn(settings: Settings, name: str) -> InputError:
    return InputError(
        f"{settings.data} has no labels, and {name!r} has no trained head for this task, so there is nothing to learn "
        "from. Name the labels with --label, or give a fine-tuned --teacher, --task embedding or --objective mlm."
    )


def _encoder(
    pretrained: Pretrained, trained: Trained | None, fit: Fit | None, goal: TaskSpec, settings: Settings
) -> Encoder:
    """Under its own head if that has a `fit`, or else under a new one."""
    if trained and fit and isinstance(trained.network, OwnNetwork):
        return trained.network.fitted(fit).encoder
    if settings.label_map and not (trained or settings.new_head or goal.renamed):
        raise InputError(f"--label-map has nothing to match: {settings.model!r} has no classes. Leave it out.")
    head = task_for(goal).new_head(settings.pooling)
    if trained and head.output == "embedding":
        wanted = trained.network.head
        pooling = settings.pooling if "pooling" in settings.model_fields_set else "mean"
        head = replace(head, outputs=wanted.outputs, unit_length=wanted.unit_length, pooling=pooling)
    return pretrained.with_new_head(head, goal.centre)


def _outside_record(name: str, trained: Trained, fit: Fit) -> OutsideTeacher:
    network = trained.network
    shape = Shape(network.encoder.spec, network.encoder.architecture) if isinstance(network, OwnNetwork) else None
    return OutsideTeacher(name, fit, network.size_bytes, shape)


def _announce(goal: TaskSpec, counts: dict[str, int], rows: Rows) -> None:
    classes = f", {len(goal.classes)} classes" if goal.classes else ""
    sizes = ", ".join(f"{count:,} {split}" for split, count in counts.items())
    say(f"Task: {goal.task}{classes}, scored by {goal.metric}. Rows: {sizes}.")
    if not rows.test.labels:
        say("The test rows have no labels, so the score is agreement with the teacher.")
    if goal.prefixes:
        say(f"Prefixes: {', '.join(f'{prefix!r} for a {role}' for role, prefix in goal.prefixes.items())}.")
    if goal.task == "classification" and goal.metric in ("f1", "roc_auc", "average_precision"):
        say(f"{goal.metric} is for finding any class but {goal.classes[goal.negative]!r} (--negative).")
    if goal.windows and goal.task == "classification":
        say(f"A long text is judged by its window least like {goal.classes[goal.negative]!r} (--negative).")
