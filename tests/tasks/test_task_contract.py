"""What every task in `TASKS` must do. A new one needs only a sample file, in `task_data.py`."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import task_data
from support import make_rows, make_tokenizer, write_csv
from tinysearch.dataset.reading import ReadOptions, read_dataset
from tinysearch.model.heads import HEAD_KINDS
from tinysearch.runtime.model import DECODERS
from tinysearch.tasks import TASKS, TaskConfig, TaskSpec, ragged, task_for
from tinysearch.tasks.spec import SavedHead
from tinysearch.tokenization import cutting_at, encode
from tinysearch.training.objectives import LabelledRows
from tinysearch.workdir import read_record, write_record


@pytest.fixture(params=TASKS)
def kind(request):
    return TASKS[request.param]


@pytest.fixture
def path(kind, tmp_path):
    if kind.name == "classification":
        return write_csv(tmp_path / "reviews.csv", make_rows(100, 0))
    return task_data.write(kind.name, tmp_path)


@pytest.fixture
def examples(path):
    return read_dataset(path, ReadOptions(labelled=None)).examples.take(range(40))


@pytest.fixture
def task(kind, examples):
    return kind(kind.specify(examples, None, TaskConfig()))


@pytest.fixture
def rows(task, examples):
    """Texts, their tokens and targets, and a function that gives each window random outputs."""
    texts = task.training_texts(examples.texts)
    encoded = encode(cutting_at(make_tokenizer().backend_tokenizer, 40), task, texts)
    head, labels = task.new_head("first"), examples.labels or [None] * len(texts)

    def draw(seed):
        rng, width = np.random.default_rng(seed), head.outputs or 8
        if head.pooling != "none":
            return rng.normal(size=(len(encoded.windows), width)).astype(np.float32)
        return ragged(rng.normal(size=(length, width)).astype(np.float32) for length in encoded.windows.lengths)

    return texts, encoded, task.targets(texts, labels), draw


def test_its_file_is_recognised_and_can_be_learnt(kind, path):
    dataset = read_dataset(path, ReadOptions(labelled=None))
    assert dataset.task == kind.name
    assert (dataset.examples.labels is not None) == kind.has_labels
    assert not kind.has_labels or kind.learning_fault(dataset.examples.texts, dataset.examples.labels) is None
    assert read_dataset(path, ReadOptions(task=kind.name, labelled=None)).examples == dataset.examples


def test_its_spec_is_stored_whole_and_names_it(task):
    write_record(Path("spec.json"), task.spec)
    assert task_for(read_record(Path("spec.json"), TaskSpec, "")) == task
    assert task.spec.metric in task.metrics
    assert task.new_head("first").output == task.output
    assert set(task.options) <= vars(TaskConfig()).keys()


def test_some_head_can_teach_it_and_a_bare_encoder_cannot(kind):
    heads = [SavedHead(name, size, None, embeds=name is None) for name in (*HEAD_KINDS, None) for size in (1, 3)]
    assert any(map(kind.reads, heads))
    assert not kind.reads(SavedHead(None, 2, None, embeds=False))


def test_outputs_score_best_against_themselves_by_every_metric(task, rows):
    texts, encoded, _, draw = rows
    ours, others = encoded.gather(draw(0)), encoded.gather(draw(1))
    for metric in task.metrics:
        scorer = replace(task, spec=replace(task.spec, metric=metric))
        targets = scorer.imitating(texts, ours)
        assert scorer.score(ours, targets) == pytest.approx(1)
        assert scorer.score(others, targets) < 0.99
    assert task.shift(ours, ours) == pytest.approx(0, abs=1e-5)
    assert task.shift(ours, others) > 0.05


def test_its_loss_falls_toward_the_teacher_and_has_a_gradient(task, rows):
    texts, encoded, targets, draw = rows
    taught = encoded.gather(draw(0))
    assert len(targets) == len(texts)
    labelled = LabelledRows(encoded, task.imitating(texts, taught), taught)
    assert labelled.assess(draw(0)).loss < labelled.assess(draw(1)).loss
    outputs = torch.tensor(draw(1)[0][None], requires_grad=True)
    labelled.for_training().loss(outputs, np.arange(1)).backward()
    assert 0 < outputs.grad.abs().sum() < math.inf


def test_each_row_has_a_prediction_that_prints_and_compares(task, rows):
    texts, encoded, _, draw = rows
    ours, others = (task.decode(texts, encoded.gather(draw(seed))) for seed in (0, 1))
    assert len(ours) == len(texts)
    assert any(cell.strip() for each in ours for cell in each.printed())
    assert max(each.gap(each) for each in ours) == pytest.approx(0, abs=1e-9)
    assert max(first.gap(second) for first, second in zip(ours, others, strict=True)) > 0.01


def test_an_export_decodes_it_in_the_same_way(kind):
    decoder = DECODERS[kind.name]
    assert (kind.decode, kind.salience, kind.reads_tokens) == (decoder.decode, decoder.salience, decoder.reads_tokens)
