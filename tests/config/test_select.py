"""Lower code is handed a few settings, and keys are made of plain values."""

import pytest

from tinysearch.config.settings import Settings
from tinysearch.exporting.exporter import ExportConfig
from tinysearch.study.searches import SearchConfig
from tinysearch.supernet.job import JobConfig
from tinysearch.tasks import TaskConfig
from tinysearch.workdir import fingerprint


def test_each_config_gets_the_settings_of_its_fields_names():
    settings = Settings(seed=7, threads=3, latency="5ms", max_fpr="1%")
    job, search, export = map(settings.select, (JobConfig, SearchConfig, ExportConfig))
    assert (job.data.seed, job.trainer.seed, job.student.given) == (7, 7, {"seed", "threads", "latency", "max_fpr"})
    assert (search.devices.threads, search.budget.names, export.thresholds.max_fpr) == (3, ["5ms"], 0.01)


def test_a_whole_object_cannot_be_fingerprinted():
    with pytest.raises(TypeError, match="TaskConfig"):
        fingerprint(TaskConfig())
