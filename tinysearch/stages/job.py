"""Everything that training needs, read and checked before any long work starts."""

from dataclasses import asdict, dataclass, replace

import numpy as np
from tokenizers import Tokenizer

from tinysearch.errors import InputError
from tinysearch.model import hub
from tinysearch.model.encoder import Encoder
from tinysearch.model.pretrained import Pretrained, load_pretrained
from tinysearch.progress import say, warn
from tinysearch.readers.augment import augment
from tinysearch.readers.batches import Floats, Indices
from tinysearch.readers.columns import Columns
from tinysearch.readers.dataset import require_classes
from tinysearch.readers.examples import label_names
from tinysearch.readers.splits import split_examples
from tinysearch.readers.tokens import cutting_at, tokenize
from tinysearch.settings import Settings, flag
from tinysearch.stages.data import read_rows, report_cut
from tinysearch.stages.records import OutsideTeacher, Rows, Shape, TeacherRecord
from tinysearch.stages.serving import Served
from tinysearch.tasks import TASKS
from tinysearch.tasks.class_matching import is_for_other_labels, match_classes
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.teachers import EncoderTeacher, Teacher, load_teacher
from tinysearch.workdir import fingerprint

# Augmentation adds this many rows for each real one, up to a total. With more real rows than that, it is off.
_AUGMENTED_PER_ROW = 4
_MOST_AUGMENTED = 200_000
_EVIDENCE_ROWS = 128
_VALIDATION_TOKENS, _VALIDATION_ROWS = 30_000, 500


@dataclass(frozen=True)
class Job:
    """`encoder` has one output for each class. Its head is untrained if `needs_tuning`."""

    key: str
    record: TeacherRecord
    rows: Rows
    encoder: Encoder
    tokenizer: Tokenizer
    needs_tuning: bool
    outside_teacher: Teacher | None
    accelerator: Accelerator


def _read_files(settings: Settings) -> tuple[Rows, Columns]:
    if absent := [flag(name) for name in ("model", "data") if getattr(settings, name) is None]:
        raise InputError(
            f"Training needs {' and '.join(absent)}, as in --model distilbert/distilbert-base-uncased --data train.csv."
        )
    assert settings.data
    dataset = read_rows(settings.data, settings)
    require_classes(dataset, settings.data)
    # The other files may name their columns differently, so the training file's are only a preference.
    inferring = settings.model_copy(update={"text": None, "label": None})
    valid, test, unlabeled = (
        read_rows(path, inferring, labelled=labelled, like=dataset.columns).examples if path else None
        for path, labelled in ((settings.valid, True), (settings.test, True), (settings.unlabeled, False))
    )
    splits = split_examples(dataset.examples, valid=valid, test=test, seed=settings.seed)
    for note in splits.notes:
        warn(note)
    train = splits.train.take(np.random.default_rng(settings.seed).permutation(len(splits.train)).tolist())
    held_out = {*splits.valid.texts, *splits.test.texts}
    extra = [row for row in unlabeled.texts if all(row)] if unlabeled else []
    if leaked := sum(row in held_out for row in extra):
        warn(f"{leaked:,} unlabeled rows are also validation or test rows, and are left out of training.")
    extra = [row for row in extra if row not in held_out]
    given = len(extra)
    if settings.augment or (settings.augment is None and len(train) + given < _MOST_AUGMENTED):
        count = max(min(_AUGMENTED_PER_ROW * len(train), _MOST_AUGMENTED), len(train))
        extra += [row for row in augment(train.texts + extra, count, settings.seed) if row not in held_out]
    return Rows(train, splits.valid, splits.test, extra, len(extra) if settings.augment else given), dataset.columns


def prepare_job(settings: Settings) -> Job:
    rows, columns = _read_files(settings)
    assert settings.model and rows.train.labels
    classes = label_names(rows.train.labels)
    counts = {"train": len(rows.train), "valid": len(rows.valid), "test": len(rows.test)}
    sizes = ", ".join(f"{count:,} {split}" for split, count in counts.items())
    say(f"Task: {settings.task}, {len(classes)} classes. Rows: {sizes}.")

    pretrained = load_pretrained(settings.model)
    accelerator = Accelerator.choose(settings.accelerator, pretrained.encoder.architecture.hidden)
    max_length = settings.within("max_length", pretrained.encoder.spec.backbone.positions)
    tokenizer = cutting_at(pretrained.tokenizer, max_length)
    tokens = tokenize(tokenizer, rows.train.texts + rows.valid.texts + rows.test.texts)
    report_cut(tokens.rows_cut, sum(counts.values()), max_length, "Raise --max-length to keep more.")

    scored = tokenize(tokenizer, rows.valid.texts).leading(_VALIDATION_TOKENS, _VALIDATION_ROWS)
    rows = replace(rows, valid=rows.valid.take(scored.tolist()))

    outside, outside_record = None, None
    if settings.teacher and settings.teacher != settings.model:
        outside, outside_record = _outside_teacher(settings, rows, max_length, accelerator)
    encoder = None if outside else _matched_encoder(pretrained, tokenizer, settings, rows, accelerator)
    needs_tuning = encoder is None
    encoder = encoder or pretrained.with_new_head(len(classes), settings.pooling).to(accelerator.device)
    record = TeacherRecord(
        model=hub.public_name(settings.model),
        model_type=pretrained.model_type,
        shape=Shape(encoder.spec, encoder.architecture),
        outside=outside_record,
        task=settings.task,
        classes=classes,
        columns=columns,
        special_tokens=pretrained.special_tokens,
        max_length=max_length,
        row_counts=counts,
        rows_cut=tokens.rows_cut,
        lengths=Served().reading(tokens).lengths,
        tuning=None,
    )
    revisions = [hub.revision(name) for name in (settings.model, settings.teacher) if name]
    described = asdict(replace(record, model="", outside=None))
    contents = [(part.texts, part.labels) for part in (rows.train, rows.valid, rows.test)]
    key = fingerprint(revisions, described, contents, rows.unlabeled, rows.requested, settings.label_map, settings.seed)
    return Job(key, record, rows, encoder, tokenizer, needs_tuning, outside, accelerator)


def _matched_encoder(
    pretrained: Pretrained, tokenizer: Tokenizer, settings: Settings, rows: Rows, accelerator: Accelerator
) -> Encoder | None:
    """The checkpoint with its own head, in the labels' order, or None if it needs a new head."""
    if settings.new_head or pretrained.classes is None:
        if settings.label_map and not settings.new_head:
            raise InputError(f"--label-map has nothing to match: {settings.model!r} has no classes. Leave it out.")
        return None
    if not settings.label_map and is_for_other_labels(label_names(rows.train.labels or ()), pretrained.classes):
        warn(f"The model's {len(pretrained.classes)} classes are not this file's labels, so it gets a new head.")
        return None
    teacher = EncoderTeacher(pretrained.encoder.to(accelerator.device), tokenizer, accelerator)
    return teacher.keeping(_match(teacher, pretrained.classes, settings, rows)).encoder


def _outside_teacher(
    settings: Settings, rows: Rows, max_length: int, accelerator: Accelerator
) -> tuple[Teacher, OutsideTeacher]:
    assert settings.teacher
    teacher, classes = load_teacher(settings.teacher, max_length, accelerator)
    match = _match(teacher, classes, settings, rows)
    shape = Shape(teacher.encoder.spec, teacher.encoder.architecture) if isinstance(teacher, EncoderTeacher) else None
    return teacher.keeping(match), OutsideTeacher(settings.teacher, tuple(match), teacher.size_bytes, shape)


def _match(teacher: Teacher, classes: tuple[str, ...], settings: Settings, rows: Rows) -> list[int]:
    labels = label_names(rows.train.labels or ())

    def evidence() -> tuple[Indices, Floats]:
        sample = rows.train.take(range(min(len(rows.train), max(_EVIDENCE_ROWS, 4 * len(labels)))))
        return TASKS[settings.task].targets(sample.labels or (), labels), teacher.answer(sample.texts)

    return match_classes(labels, classes, settings.label_map, evidence)
