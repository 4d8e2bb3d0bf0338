"""A problem knows no student, so a second one pays for none of it."""

import shutil
from pathlib import Path

import pytest

import tinysearch
from support import make_rows, save_checkpoint, write_csv
from tinysearch.model.pretrained import load_pretrained
from tinysearch.problem.teachers import answer_in_time

FIXTURES = Path(__file__).parents[1] / "fixtures"


def files_in(*folders):
    paths = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths}


@pytest.fixture
def asked(monkeypatch):
    """The split of each pass that a teacher really makes."""
    passes, real = [], answer_in_time

    def counting(title, *arguments):
        for outputs in real(title, *arguments):
            passes.append(title)
            yield outputs

    monkeypatch.setattr("tinysearch.problem.teacher_outputs.answer_in_time", counting)
    return passes


@pytest.mark.parametrize("first_is_the_teacher", [False, True])
def test_a_second_student_reuses_the_rows_and_the_teachers_outputs(
    first_is_the_teacher, plain_bert, tuned_distilbert, reviews, asked
):
    shared = {"teacher": tuned_distilbert, "data": reviews, "steps": 4, "workdir": "w"}
    first = tinysearch.train(model=tuned_distilbert if first_is_the_teacher else plain_bert, **shared)
    stored, passes = files_in("w/problems", "w/answers"), len(asked)
    second = tinysearch.train(model=save_checkpoint(Path("other"), "electra", head=False), **shared)
    assert passes >= 2
    assert len(asked) == passes
    assert files_in("w/problems", "w/answers") == stored
    assert (second.reused, second.teacher_score) == (False, first.teacher_score)
    assert len([*Path("w/students").iterdir()]) == 2


@pytest.mark.parametrize("change", ["teacher", "data", "seed", "max_length"])
def test_another_teacher_or_other_rows_are_another_problem(change, plain_bert, tuned_distilbert, reviews):
    shared = {"model": plain_bert, "teacher": tuned_distilbert, "data": reviews, "steps": 2, "workdir": "w"}
    others = {
        "teacher": lambda: save_checkpoint(Path("other"), "bert", train_on=make_rows(400, 2)),
        "data": lambda: write_csv(Path("other.csv"), make_rows(500, 5)),
        "seed": lambda: 1,
        "max_length": lambda: 8,
    }
    tinysearch.train(**shared)
    tinysearch.train(**shared | {change: others[change]()})
    assert [len([*Path("w", name).iterdir()]) for name in ("problems", "answers")] == [2, 2]


def test_a_deleted_problem_is_made_again_without_training(plain_bert, tuned_distilbert, reviews):
    options = {"model": plain_bert, "teacher": tuned_distilbert, "data": reviews, "steps": 2, "workdir": "w"}
    tinysearch.train(**options)
    stored = files_in("w/problems", "w/students")
    shutil.rmtree("w/problems")
    assert "tinysearch train" in tinysearch.status(workdir="w").next
    assert tinysearch.train(**options).reused
    assert files_in("w/problems", "w/students") == stored


def test_a_checkpoint_that_lacks_weights_loads_alike_every_time():
    folder = str(save_checkpoint(Path("model"), "modernbert", head=False))
    first, second = (load_pretrained(folder).encoder.weights["head/in"] for _ in range(2))
    assert first.std() > 0
    assert first.equal(second)


def test_the_teacher_that_was_last_named_answers_and_only_while_it_is_unchanged(plain_bert, tuned_distilbert, reviews):
    options = {"model": plain_bert, "data": reviews, "steps": 2, "workdir": "w"}
    tinysearch.train(teacher=shutil.copytree(tuned_distilbert, Path("copy")), **options)
    save_checkpoint(Path("copy"), "bert", randomise=True)
    shutil.rmtree("w/answers")
    with pytest.raises(tinysearch.InputError, match="has changed since"):
        tinysearch.finetune(workdir="w", arch="1-8-8-1-8", steps=2)
    assert tinysearch.train(teacher=tuned_distilbert, **options).reused
    assert tinysearch.finetune(workdir="w", arch="1-8-8-1-8", steps=2).teacher_score > 0.9
