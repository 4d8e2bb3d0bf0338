"""Messages go through `logging`."""

import logging
import subprocess
import sys
from pathlib import Path

import pytest

from tinysearch.progress import say, warn

NOTE, WARNING = "rows.csv: 3 rows, text in 'text'.", "rows.csv has no labels, so its task will be the model's own."


@pytest.mark.parametrize(
    ("set_up", "expected"),
    [
        ("", [NOTE, f"Warning: {WARNING}"]),
        ("logging.getLogger('tinysearch').setLevel(logging.WARNING)", [f"Warning: {WARNING}"]),
        ("logging.getLogger('tinysearch').setLevel(logging.ERROR)", []),
        ("logging.getLogger('tinysearch').addHandler(logging.StreamHandler())", [NOTE, WARNING]),
        ("logging.basicConfig()", [f"INFO:tinysearch:{NOTE}", f"WARNING:tinysearch:{WARNING}"]),
    ],
)
def test_a_program_can_silence_messages_or_print_them_its_own_way(set_up, expected):
    Path("rows.csv").write_text("text\na fine film\na dull plot\nso very poor\n")
    program = f"import logging, tinysearch\n{set_up}\ntinysearch.data('rows.csv')"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr.splitlines()) == ("", expected)


def test_a_handler_captures_messages_with_users_text_kept_harmless(caplog):
    say("100%s of \x1b[2J")
    warn("careful")
    assert caplog.record_tuples == [
        ("tinysearch", logging.INFO, "100%s of \\x1b[2J"),
        ("tinysearch", logging.WARNING, "careful"),
    ]
