"""A job for a task: its rows, its teacher and the model under the right head, checked before any long work."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tokenizers import Tokenizer

from tinysearch.architectures import Pooling
from tinysearch.architectures.grid import PAPER_SPACES
from tinysearch.config.sizes import CHUNK_CHARACTERS
from tinysearch.dataset.class_names import read_classes
from tinysearch.dataset.reading import Dataset
from tinysearch.errors import InputError, counted, first_few
from tinysearch.model import hub
from tinysearch.model.checkpoint import task_export
from tinysearch.model.encoder import Encoder
from tinysearch.model.pretrained import Pretrained, can_teach, trained_tasks
from tinysearch.model.repository import public_name
from tinysearch.model.sentence import is_embedder, read_embedder, saved_class
from tinysearch.model.tokenizer import backend_of, load_tokenizer
from tinysearch.pipeline.audition import audition
from tinysearch.pipeline.room import Room, trained_start
from tinysearch.pipeline.splitting import Splitter
from tinysearch.problem.definition import announce, define_problem
from tinysearch.problem.entailment import ZeroShot, is_nli_model
from tinysearch.problem.few_labels import has_few_labels, with_text_to_teach
from tinysearch.problem.loading import load_trained
from tinysearch.problem.networks import OwnNetwork
from tinysearch.problem.records import Problem, Rows
from tinysearch.problem.rows import (
    characters_in,
    cut_to,
    part_read,
    read_training_file,
    with_altered_rows,
    with_class_names,
    with_enough_validation,
)
from tinysearch.problem.teachers import Trained
from tinysearch.profiling.lengths import TextLengths
from tinysearch.progress import say, warn
from tinysearch.supernet.cased_tokens import add_cased_tokens, gains_from_case
from tinysearch.supernet.job import JobConfig, StudentConfig, TaskJob, as_it_starts, describe_student, load_start
from tinysearch.supernet.new_tokens import add_unknown_characters
from tinysearch.supernet.records import Student, Supernet
from tinysearch.table import SAMPLE_ROWS, sample_of
from tinysearch.tasks import TASKS, Fit, Task, task_for, unknown_names
from tinysearch.teacher.catalogue import reading_fault
from tinysearch.teacher.roles import Audition, Roles, affordable_length, assign_roles, choose_teacher
from tinysearch.tokenization import cutting_at, encode, report_cut, within_positions
from tinysearch.training.accelerator import Accelerator
from tinysearch.workdir import Workdir, fingerprint

_SIZE_LIMITS = ("max_size", "vocab_size")


def prepare_task_job(
    config: JobConfig, workdir: Workdir | None = None, earlier: Supernet | None = None, room: Room | None = None
) -> TaskJob:
    """With no `workdir` it is plain fine-tuning of --model. Few labels are treated as in the `earlier` job."""
    dataset, classes = _read_file(config, earlier)
    splitter = Splitter(dataset, config.data, list(classes))
    roles = _assign_roles(splitter, classes, config, workdir, earlier, room)
    kind, model, teacher = TASKS[dataset.task], roles.model, roles.teacher
    pretrained, own_tokenizer = load_start(model)
    pretrained = replace(pretrained, encoder=as_it_starts(pretrained.encoder, config.student))
    accelerator = Accelerator.choose(config.trainer.accelerator, pretrained.encoder.architecture.hidden)
    has_head = teacher != model or _has_usable_head(roles, dataset, config.student)
    usual = kind.usual_length
    if workdir and not config.steps and kind.suits_linear_models and config.task.long_text == "cut":
        usual = affordable_length(dataset, pretrained.encoder.architecture, config.time, accelerator, workdir)
    usual = earlier.student.max_length if earlier else usual
    max_length = _max_length(kind, usual, teacher if has_head else None, pretrained, config.student)
    is_other = teacher != model or (has_head and config.student.init == "random")
    if teacher != model:
        hub.report_unread(teacher)
    trained = (
        _trained(roles, dataset, config, max_length, accelerator, None if is_other else pretrained)
        if has_head
        else None
    )
    is_cut = trained and not is_other and isinstance(trained.network, OwnNetwork)
    tokenizer = cutting_at(trained.tokenizer if trained and is_cut else backend_of(own_tokenizer), max_length)
    for name, reader in {model: tokenizer, teacher: trained.tokenizer if trained else tokenizer}.items():
        if not roles.chosen and (fault := reading_fault(public_name(name), reader, dataset.examples.texts)):
            warn(fault)

    is_few = not has_head and _has_few_labels(dataset, config, workdir, earlier)
    rows = splitter.unseen_by(roles, validates=not is_few)
    rows = with_class_names(rows, classes, kind) if classes and not (has_head or dataset.examples.chances) else rows
    part = part_read(tokenizer, in_windows=kind.reads_tokens or config.task.long_text == "max")
    rows = (
        with_text_to_teach(rows, config.data, tokenizer, part) if is_few else with_altered_rows(rows, config.data, part)
    )
    problem, rows = define_problem(dataset, rows, trained, config.task, must_teach=is_other)
    problem = replace(problem, has_few_labels=is_few, is_test_given=config.data.test is not None)
    problem = problem if trained else _keeping_sigmoid(problem, model, rows, config.student)
    task, fit = task_for(problem.task_spec), problem.teacher.fit if problem.teacher else None
    if rows.train.labels and not (config.student.new_head or classes):
        _require_every_class(config.student.model, task)
    if fit is None:
        _allow_new_head(trained, teacher, is_other, rows, config)
    # A model that only its library can run still teaches, and its own encoder is the student.
    is_other = is_other or bool(fit and not is_cut)
    # A head starts best from what a sentence embedder was trained to give.
    reads_one_text = task.suits_linear_models and len(rows.train.texts[0]) == 1 and not config.steps
    is_probed = is_few or (reads_one_text and (fit is None or is_other))
    start = (config.student.arch if config.student.init == "random" else None) or pretrained.encoder.architecture
    # Under convolutions, the first token may never see the end of a text.
    is_local = start.mixes_locally
    if (is_probed or is_local) and "pooling" not in config.student.given:
        if earlier:
            pooling = earlier.student_shape.spec.head.pooling
        else:
            pooling = "mean" if is_local else _frozen_pooling(roles, config.student)
        config = replace(config, student=replace(config.student, pooling=pooling))
    encoder = _export_to_tune(pretrained, model, task, config.student) if fit is None else None
    encoder = encoder or _encoder(pretrained, trained, None if is_other else fit, task, config)
    announce(problem, rows)
    is_teacher, added, is_recased = bool(fit) and not is_other, list[str](), False
    # A finished teacher must keep its outputs, and plain fine-tuning is there to measure a model as it is.
    if workdir and not is_teacher:
        # Cased tokens nearly triple the vocabulary, which a limit on its size would only cut again.
        has_room = config.student.given.isdisjoint(_SIZE_LIMITS)
        is_recased = earlier.student.is_recased if earlier else has_room and gains_from_case(tokenizer, task, rows)
        if is_recased:
            encoder, tokenizer = add_cased_tokens(encoder, tokenizer)
        encoder, added = add_unknown_characters(encoder, tokenizer, rows.given_texts)

    student = describe_student(
        problem, model, own_tokenizer, encoder, max_length, from_random=config.student.init == "random"
    )
    if is_recased:
        # transformers rebuilds a tokenizer's normaliser from these.
        settings = {"do_lower_case": False, "strip_accents": tokenizer.normalizer.strip_accents}
        student = replace(student, tokenizer_settings=student.tokenizer_settings | settings, is_recased=True)
    may_read_on = reads_one_text and bool(dataset.examples.labels) and "max_length" not in config.student.given
    student = _with_lengths(student, tokenizer, rows, part, may_read_on=may_read_on)
    student = replace(student, is_teacher=is_teacher)
    rows = with_enough_validation(rows, tokenizer, task)
    sorts = not pretrained.is_supernet and config.student.space_name not in PAPER_SPACES
    origins = [
        *map(hub.revision, (model, teacher)),
        not student.is_teacher,
        sorts,
        *(trained.departures if trained else ()),
        *added,
    ]
    key = student.key(origins, *rows.key_inputs, config.task.label_map, config.data.seed)
    other = trained.teacher(task, fit) if is_other and trained and fit else None
    return TaskJob(config, key, student, encoder.to(accelerator.device), tokenizer, accelerator, rows, sorts, other)


def _read_file(config: JobConfig, earlier: Supernet | None) -> tuple[Dataset, dict[str, str]]:
    """Read the training file, and the classes that are to be taught by their names."""
    if config.data.data is None:
        raise InputError("Training needs --data, as in --data train.csv.")
    named, classes = config.student.teacher or config.student.model, read_classes(config.data.classes)
    hints = trained_tasks(named) if named else ()
    # With --classes, an NLI model's second text is the class.
    joins = not (named and hints and not classes and _reads_pairs(named))
    dataset = read_training_file(config.data, hints, classes, joins=joins)
    known = earlier.problem.columns.text if earlier else ()
    if {*known} & {*dataset.columns.sources} and dataset.columns.text[: len(known)] != known:
        say("This workdir was trained on other columns than would be chosen now, so the file is read as it was then.")
        dataset = read_training_file(replace(config.data, text=known), hints, classes, joins=False)
    is_unlabelled = dataset.columns.label is None and not classes and dataset.task not in hints
    if is_unlabelled and (config.data.task is None or TASKS[dataset.task].has_labels):
        raise _nothing_to_learn(config, named)
    return dataset, classes


def _assign_roles(
    splitter: Splitter,
    classes: dict[str, str],
    config: JobConfig,
    workdir: Workdir | None,
    earlier: Supernet | None,
    room: Room | None,
) -> Roles:
    """Give the roles of the models that are named, or else choose a listed one."""
    dataset, model, teacher = splitter.dataset, config.student.model, config.student.teacher
    if model or teacher:
        return assign_roles(model, teacher, dataset, {} if dataset.examples.chances else classes)
    assert workdir
    kind, accelerator, contest = TASKS[dataset.task], config.trainer.accelerator, None
    can_be_probed = kind.suits_linear_models and len(dataset.examples.texts[0]) == 1 and config.student.init != "random"
    # Class names are for the usual embedder to read.
    if can_be_probed and not classes:
        train = splitter.rows({}, validates=not _has_few_labels(dataset, config, workdir, earlier)).train
        task = kind(replace(kind.specify(train, None, config.task), windows=False))
        key = fingerprint(task.name, train.texts[:SAMPLE_ROWS], (train.labels or ())[:SAMPLE_ROWS])
        contest = Audition(key, partial(audition, train, task, accelerator))
    elif dataset.task == "tagging" and config.student.init != "random":
        started = trained_start(workdir, config.data.data)
        if room:
            contest = _tagger_audition(splitter, config, room, is_settled=bool(started and not started.auditions))
        elif started and started.auditions:
            return Roles(started.model, started.model, chosen=started)
    return choose_teacher(dataset, None if earlier else config.time, accelerator, workdir, contest)


def _tagger_audition(splitter: Splitter, config: JobConfig, room: Room, *, is_settled: bool) -> Audition:
    """Give each file and budget a verdict of its own. Once the usual start is trained, a new one `is_settled`."""
    kind, rows = TASKS[splitter.dataset.task], splitter.rows({}, validates=True)
    key = fingerprint(kind.name, sample_of(splitter.dataset.examples.texts), room.key)
    if is_settled:
        return Audition(key, lambda usual, _: usual)
    length = config.student.max_length if "max_length" in config.student.given else kind.usual_length
    task = kind(kind.specify(rows.train, None, config.task))
    return Audition(key, partial(room.largest_start, rows.request_texts, task, length))


def _reads_pairs(name: str) -> bool:
    if export := task_export(name):
        return len(export.manifest.columns.text) == 2
    # sentence-transformers leaves one of these in the config of a cross-encoder that it saves.
    marks = {"sbert_ce_default_activation_function", "sentence_transformers"} & vars(hub.load_config(name)).keys()
    return bool(marks) or is_nli_model(name)


def _require_every_class(model: str | None, task: Task) -> None:
    export = task_export(model) if model else None
    classes = export.manifest.goal.classes if export and export.manifest.goal.task == task.name else ()
    if lost := unknown_names(task.spec.classes, classes):
        raise InputError(
            f"No training row has the export's classes {first_few(lost)}, so the new model would lose them. "
            "Add rows for them, or give --new-head to learn only the classes of these rows."
        )


def _trained(
    roles: Roles,
    dataset: Dataset,
    config: JobConfig,
    max_length: int,
    accelerator: Accelerator,
    loaded: Pretrained | None,
) -> Trained:
    texts, claims = dataset.examples.texts, list(roles.hypotheses.values())
    texts = [(row[0], claims[0]) for row in texts] if claims else texts
    texts = texts if TASKS[dataset.task].has_labels else [row[-1:] for row in texts]
    prefixes = [each for each in (config.task.query_prefix, config.task.passage_prefix) if each]
    trained = load_trained(roles.teacher, dataset.task, max_length, accelerator, loaded, texts=texts, prefixes=prefixes)
    return ZeroShot.of(trained, roles.hypotheses) if claims else trained


def _has_few_labels(dataset: Dataset, config: JobConfig, workdir: Workdir | None, earlier: Supernet | None) -> bool:
    if config.data.classes and dataset.examples.labels is None:
        return True
    if earlier:
        return earlier.problem.has_few_labels
    holds_out = workdir is None or config.steps
    is_plain = config.task.long_text == "cut" and config.student.init != "random"
    return not holds_out and is_plain and has_few_labels(dataset)


def _frozen_pooling(roles: Roles, config: StudentConfig) -> Pooling:
    """What a sentence embedder was trained to give. transformers' classifiers can only read the first token."""
    if config.space == "stock" or "hf" in config.format:
        return "first"
    with suppress(InputError):
        if is_embedder(roles.model):
            return read_embedder(roles.model).pooling
    if config.model and roles.new_head:
        warn(f"{roles.model} is no sentence embedder, so class names will mean little to it. Leave out --model.")
    return "mean" if roles.new_head else "first"


def _keeping_sigmoid(problem: Problem, name: str, rows: Rows, config: StudentConfig) -> Problem:
    """An export that learns on keeps the scale of its scores, where the labels allow that."""
    export, spec = task_export(name), problem.task_spec
    if not (export and export.manifest.goal.sigmoid and export.manifest.goal.task == spec.task) or config.new_head:
        return problem
    if TASKS[spec.task].rescales_teacher and not all(0 <= float(label) <= 1 for label in rows.train.labels or ()):
        return problem
    return replace(problem, task_spec=replace(spec, sigmoid=True), key=fingerprint(problem.key, "sigmoid"))


def _export_to_tune(pretrained: Pretrained, name: str, task: Task, config: StudentConfig) -> Encoder | None:
    """An export for the same task learns on from its own head."""
    export = task_export(name)
    if export is None or export.manifest.goal.task != task.name or config.new_head or config.teacher:
        return None
    say("The export learns on from these rows.")
    return pretrained.with_classes(task.spec.classes)


def _max_length(
    kind: type[Task], usual: int, teacher: str | None, pretrained: Pretrained, config: StudentConfig
) -> int:
    """An embedder reads as much as in its own library, and no trained model reads more."""
    if teacher and kind.output == "embedding" and is_embedder(teacher):
        usual = read_embedder(teacher).max_length or _tokenizers_limit(teacher) or usual
    elif teacher and can_teach(teacher, kind.name):
        stated = read_embedder(teacher).max_length if saved_class(teacher, expected=False) else None
        usual = min(usual, stated or _tokenizers_limit(teacher) or usual)
    length = config.max_length if "max_length" in config.given else usual
    return within_positions("max_length", length, pretrained.encoder.spec.backbone.positions, config.given)


def _tokenizers_limit(name: str) -> int | None:
    """transformers writes a huge number where there is none."""
    limit = load_tokenizer(name).model_max_length if hub.load_config(name).model_type else None
    return int(limit) if limit and limit < 2**31 else None


def _with_lengths(student: Student, tokenizer: Tokenizer, rows: Rows, part: slice, *, may_read_on: bool) -> Student:
    """Record the rows' lengths and how many are cut. For a large file, both are estimated from a sample."""
    task, texts = task_for(student.problem.task_spec), rows.train.texts + rows.valid.texts + rows.test.texts
    if student.problem.has_few_labels:
        texts = rows.real_texts + rows.test.texts
    sample, caveat = texts, ""
    if characters_in(texts) > CHUNK_CHARACTERS:
        sample = cut_to(sample_of(texts), part)
        sample = sample[: math.ceil(len(sample) * CHUNK_CHARACTERS / characters_in(sample))]
    if len(sample) < len(texts):
        caveat = f"That count is estimated from {counted(len(sample), 'row')}. "
    windows = encode(tokenizer, task, sample, counts_cut=True).windows
    rows_cut = round(windows.rows_cut * len(texts) / len(sample))
    other_cure = "" if task.spec.windows or task.output == "embedding" else ", or give --long-text max,"
    cure = f"{caveat}Raise --max-length{other_cure} to read more."
    if may_read_on and rows_cut:
        say(
            f"{rows_cut:,} of {len(texts):,} rows are longer than {student.max_length} tokens, so the encoder does not "
            f"read their ends, though n-grams may. {cure}"
        )
    else:
        report_cut(rows_cut, len(texts), student.max_length, cure)
    return replace(student, rows_cut=rows_cut, lengths=TextLengths().reading(windows).lengths)


def _has_usable_head(roles: Roles, dataset: Dataset, config: StudentConfig) -> bool:
    kind = TASKS[dataset.task]
    if kind.output != "embedding":
        # New labels are for an export to learn, and not only to be matched with.
        is_set_aside = config.new_head or roles.new_head or (task_export(roles.model) and dataset.examples.labels)
        return not is_set_aside and can_teach(roles.model, kind.name)
    if not (task_export(roles.model) or is_embedder(roles.model)):
        warn("The model is no sentence-transformers one, so its vector is taken to be the mean of its tokens.")
    return True


def _allow_new_head(trained: Trained | None, name: str, is_other: bool, rows: Rows, config: JobConfig) -> None:
    """Refuse, or say why, where the model's own head does not serve."""
    unsuited = f"The outputs of {name!r} ({first_few(trained.classes)}) do not match the labels" if trained else ""
    if is_other or (trained and (config.task.label_map or not rows.train.labels)):
        raise InputError(f"{unsuited}. Give a class for each label with --label-map, or a model that suits them.")
    if not rows.train.labels:
        raise _nothing_to_learn(config, name)
    if trained:
        warn(f"{unsuited}, so it gets a new head.")


def _nothing_to_learn(config: JobConfig, name: str | None) -> InputError:
    untrained = f", and {name!r} has no trained head for this task" if name else ""
    return InputError(
        f"{config.data.data} has no labels{untrained}, so there is nothing to learn from. Name the labels with "
        "--label, or give --classes, a fine-tuned --teacher, --task embedding or --objective mlm."
    )


def _encoder(
    pretrained: Pretrained, trained: Trained | None, fit: Fit | None, task: Task, config: JobConfig
) -> Encoder:
    """Under its own head if that has a `fit`, or else under a new one."""
    if trained and fit and isinstance(trained.network, OwnNetwork):
        return trained.network.fitted(fit).encoder
    if config.task.label_map and not (trained or config.student.new_head or task.spec.renamed):
        raise InputError(f"--label-map has nothing to match: {config.student.model!r} has no classes. Leave it out.")
    head = task.new_head(config.student.pooling)
    if trained and head.output == "embedding":
        wanted = trained.network.head
        pooling = config.student.pooling if "pooling" in config.student.given else "mean"
        head = replace(head, outputs=wanted.outputs, unit_length=wanted.unit_length, pooling=pooling)
    return pretrained.with_new_head(head, task.spec.centre)
