"""Every command and snippet in the manual, run at tiny scale."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import call, make_rows, required, write_csv

pytestmark = pytest.mark.system

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# What the manual's commands become here. Real ssh, PostgreSQL and torchrun have tests of their own.
SMALLER = {
    r"^(tinysearch run)(?= --data)": r"\1 --model sentence-transformers/any",
    r"--min-precision \S+": "--min-precision 10%",
    r"--min-score \S+ --max-drop \S+": "--min-score 0.1 --max-drop 90%",
    r'(TextClassifier\(.*)time="\w+"': r"\1time=None, options=dict(steps=6, trials=2, probes=12)",
    r"--time \w+|(?=--model)(?!.*--time)": "--steps 6 ",
    r'time="\w+"': "steps=6",
    r"tinysearch\.(run|search)\(": r"\g<0>trials=2, probes=12, ",
    r"(?<=[ ,+\"])\d+ms": "60ms",
    r"--device ssh://pi@host --threads 4": "--via env",
    r"ssh://pi@host": "cpu",
    r"postgresql://\S+": "sqlite:///study.db",
    r"^torchrun .* -m ": "",
    r"--trials \d+": "",
    r"(?<=--arch )(s\d|\d[\d-]+)": "2-24-32-2-16",
    r"autobert-zero-\d+": "autobert-zero-16",
    r"^(tinysearch (run|search|evolve))": r"\1 --trials 2 --probes 12",
    r"^(tinysearch profile)": r"\1 --probes 12",
    r"^(tinysearch (train|finetune|glue|evolve))(?!.*--steps)": r"\1 --steps 6",
    # Six steps teach these tiny models nothing.
    r"^(tinysearch (run|export))": r"\1 --allow-no-gain",
    r"tinysearch\.(run|export)\(": r"\g<0>allow_no_gain=True, ",
}


def blocks(page):
    """A block marked `py` is shown but not run."""
    return re.findall(r"^```(sh|python|js)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_page_works(page, tmp_path, tuned_distilbert, plain_bert, corpus, workdir, exported, capsys):
    if page.name == "web.md":
        required(shutil.which("npm"), "Install Node.js and npm.")
    for name, rows in (
        ("reviews.csv", 200),
        ("tickets.csv", 200),
        ("train.csv", 200),
        ("test.csv", 40),
        ("glue/SST-2/train.csv", 99),
        ("glue/SST-2/dev.csv", 20),
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        write_csv(
            tmp_path / name,
            make_rows(rows, rows),
            ("message", "class") if name in ("train.csv", "test.csv") else ("text", "label"),
        )
    shutil.copy(corpus, "corpus.txt")
    Path("messages.txt").write_text("\n".join(text for text, _ in make_rows(99, 1)))
    if page.name in ("serving.md", "devices.md", "evolve.md"):
        shutil.copytree(workdir, "tinysearch-run")
        shutil.copytree(exported.path, "sentiment")
    models = {
        r"distilbert/[\w-]+": str(tuned_distilbert),
        r"(google-bert|sentence-transformers)/[\w-]+": str(plain_bert),
    }

    def smaller(line):
        for pattern, replacement in (SMALLER | models).items():
            line = re.sub(pattern, replacement, line)
        return line

    names = {}
    for language, code in blocks(page):
        lines = [smaller(line) for line in code.replace("\\\n", "").splitlines()]
        if language == "python":
            exec("\n".join(lines), names)
        elif language == "js":
            modules = required(Path(sys.prefix, "loaders/node_modules"), "Run `make runtimes`.")
            (tmp_path / "node_modules").symlink_to(modules)
            assert b"label" in subprocess.check_output(["node", "--input-type=module", "-e", code])
        for line in (each for each in lines if language == "sh" and each.startswith("tinysearch ")):
            status, _, err = call(capsys, *shlex.split(line, comments=True)[1:])
            assert status == 0, (line, err)


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
