"""Calibration: one temperature on a classifier's logits, which goes into its weights so that every loader has it."""

from tinysearch.model.encoder import Encoder
from tinysearch.supernet.loaded import LoadedSupernet, TaskSupernet
from tinysearch.tasks import Detector


def likeliest_temperature(loaded: LoadedSupernet, subnet: Encoder) -> float:
    """By the validation rows' labels or probabilities, or where they have neither, by the teacher's."""
    if not (isinstance(loaded, TaskSupernet) and loaded.validation.task.one_class_per_row):
        return 1.0
    rows, task, valid = loaded.validation, loaded.validation.task, loaded.rows.valid
    assert isinstance(task, Detector)
    outputs = rows.encoded.gather(loaded.accelerator.outputs(subnet, subnet.architecture, rows.tokens))
    taught = task.stated_logits(valid.chances) if valid.chances else None if valid.labels else rows.taught
    temperature = 1 / task.calibrating_gain(outputs, rows.targets, taught)
    # Rows that the teacher has learnt by heart are no reason to be surer.
    return max(temperature, 1.0) if loaded.teacher_knows_validation else temperature
