"""Calibration: one temperature on a classifier's logits, which goes into its weights so that every loader has it."""

from tinysearch.model.encoder import Encoder
from tinysearch.supernet.loaded import LoadedSupernet, TaskSupernet


def likeliest_temperature(loaded: LoadedSupernet, subnet: Encoder) -> float:
    """By the validation rows' labels, or where they have none, by the teacher's probabilities."""
    if not (isinstance(loaded, TaskSupernet) and loaded.validation.task.one_class_per_row):
        return 1.0
    rows = loaded.validation
    outputs = rows.encoded.gather(loaded.accelerator.outputs(subnet, subnet.architecture, rows.tokens))
    temperature = 1 / rows.task.calibrating_gain(
        outputs, rows.targets, None if loaded.rows.valid.labels else rows.taught
    )
    # Rows that the teacher has learnt by heart are no reason to be surer.
    return max(temperature, 1.0) if loaded.teacher_knows_validation else temperature
