"""A teacher from few labels, or from class names: a head on frozen vectors, fine-tuned if that validates better."""

import itertools

import numpy as np
import torch

from tinysearch.config.clock import MAIN_SHARE, Allowance
from tinysearch.config.sizes import MOST_READ_ROWS
from tinysearch.dataset.splits import deal_folds
from tinysearch.problem.teacher_outputs import FOLDS, TeacherOutputs
from tinysearch.progress import say
from tinysearch.teacher.cross_validation import FOLD_COUNT, FewLabels, Solved
from tinysearch.teacher.linear_head import LinearHead
from tinysearch.teacher.probe import frozen_vectors
from tinysearch.teacher.untaught import Untaught
from tinysearch.tokenization import tokenize
from tinysearch.training.history import Check, History
from tinysearch.training.loop import usual_rate
from tinysearch.training.task_trainer import TaskTrainer
from tinysearch.workdir import Unfinished

# Fine-tuning is tried only with time for this many frozen passes over the rows that helped: about three epochs.
_FEWEST_PASSES = 12
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 5, 60, 400
# A solved head is so steep that the model under it could hardly move.
_HEAD_KEPT, _RATE_FACTOR = 0.3, 0.5


def teach_from_few(model: Untaught, outputs: TeacherOutputs, allowance: Allowance, unfinished: Unfinished) -> History:
    """Fit the model in place. If it stays frozen, `outputs` gains its answers for the rows that it has read."""
    labelled = outputs.learnt_rows(model.tokenizer, np.arange(len(model.rows.train)), outputs.outputs["train"][:0])
    tokens = tokenize(model.tokenizer, model.rows.real_texts[: len(labelled) + MOST_READ_ROWS])
    reading = allowance.share(MAIN_SHARE)
    vectors, row_seconds = frozen_vectors(model.encoder, model.accelerator, tokens, len(labelled), reading)
    folds = deal_folds(model.rows.train, FOLD_COUNT, labelled.task)
    few = FewLabels(labelled, torch.from_numpy(vectors), LinearHead.of(model.encoder), folds)
    if folds.max() < FOLD_COUNT - 1:
        head, history = few.from_seeds(), History((Check(0, 0.0, 0.0),), 0)
        say(f"Fitted a head to {model.name}, frozen, and to {len(vectors) - len(labelled):,} unlabelled rows.")
    else:
        solved = few.best()
        head, history, outputs.outputs[FOLDS] = solved.head, History((Check(0, *solved.assessment),), 0), solved.folds
        helped = f" and {solved.unlabelled_rows:,} unlabelled rows" * bool(solved.unlabelled_rows)
        say(
            f"Fitted a head to {model.name}, frozen, on {len(labelled):,} labelled{helped or ' rows'}: "
            f"{labelled.task.metric} {solved.assessment.score:.3f} in {FOLD_COUNT}-fold cross-validation."
        )
        needed = _FEWEST_PASSES * row_seconds * (len(labelled) + solved.unlabelled_rows)
        has_time = unfinished.once("tunes", lambda: not allowance.reserving(needed).expired)
        if has_time and (tuned := _fine_tuned(model, few, solved, allowance, unfinished)):
            return tuned
    head.write_to(model.encoder)
    read = list(itertools.takewhile(lambda row: row < len(vectors), model.rows.teaching_order()))
    if not labelled.task.spec.windows:
        outputs.outputs["train"] = head(few.vectors[read]).numpy()
    return history


def _fine_tuned(
    model: Untaught, few: FewLabels, solved: Solved, allowance: Allowance, unfinished: Unfinished
) -> History | None:
    """Train without one fold. Only if that beats the head there does it go on with all rows, and replace the model."""
    held, rest = np.flatnonzero(few.fold_of_row == 0), np.flatnonzero(few.fold_of_row != 0)
    trial, rate = model.encoder.extract(model.encoder.architecture), model.config.learning_rate
    rate = rate or _RATE_FACTOR * usual_rate(trial.architecture.hidden)
    solved.without_first.times(_HEAD_KEPT if few.labelled.task.one_class_per_row else 1.0).write_to(trial)

    def trainer_on(rows: np.ndarray) -> TaskTrainer:
        training = few.labelled.take(rows[few.labelled.take(rows).with_rare_repeated()])
        return TaskTrainer(
            training=training,
            validation=few.labelled.take(held),
            accelerator=model.accelerator,
            config=model.config,
        )

    trainer, checkpoint = trainer_on(rest), unfinished.checkpoint("tuning")
    trying = allowance.share(MAIN_SHARE).at_most(min(max(trainer.steps_in(_EPOCHS), _FEWEST_STEPS), _MOST_STEPS))
    history = trainer.fit(
        "Trying to fine-tune the model", trial, trying, rate=rate, new_head=True, checkpoint=checkpoint
    )
    gain, tuned = few.assess(model.accelerator.outputs(trial, trial.architecture, trainer.validation_tokens), held)
    frozen = few.assess(solved.folds[held], held)[1]
    is_better = history.best.step and tuned.score >= frozen.score and tuned.loss < frozen.loss
    say(
        f"On {len(held):,} rows that neither saw, fine-tuning scores {tuned.score:.3f} and the frozen model "
        f"{frozen.score:.3f}, so {'it is kept' if is_better else 'the model stays frozen'}."
    )
    if not is_better:
        return None
    everything = trainer_on(np.arange(len(few.labelled)))
    finishing = allowance.at_most(max(history.best.step // 3, 1))
    everything.fit("Fine-tuning on every labelled row", trial, finishing, rate=rate / 2, watched=None, new_head=True)
    LinearHead.of(trial).times(gain).write_to(trial)
    for name, weight in trial.weights.items():
        model.encoder.weights[name].copy_(weight)
    return history
