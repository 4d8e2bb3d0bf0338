"""Runs the README's first command on 19 public files, and prints one table of its results beside the rivals'.

tinysearch is a black box here: only its command line, its JSON and `tinysearch.load` are used. A pass is one version
of it under one --name. Passes in one --out share the prepared files and the rivals, and repeating a command resumes it.
Each run's export, JSON and timed stderr are kept in OUT/passes/NAME/FILE. It needs the `benchmarks` extra.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download

from harness import MINILM, Store, make_parser, print_table
from suite_files import FILES, File
from suite_process import busy_core, copy_program, first_time_cache, source_digest, watch

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MODEL_FILES = ["*.json", "vocab.txt", "*.model", "model.safetensors"]
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"), "1")
SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
# A run is taken to have hung once it has had this many times its --time, and this many seconds more.
HUNG_FACTOR, HUNG_SECONDS = 3, 300
# These are kept from the JSON of each run, as a check on the suite's own figures.
OWN_FIGURES = "metric", "score", "requests", "teacher_score"
# A shared machine's slow spells can outlast one timing, so every model is timed in each of these rounds.
ROUNDS = 5
Record = dict[str, Any]


def seconds_in(duration: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)(ms|s|m|h)", duration)):
        raise argparse.ArgumentTypeError(f"{duration!r} is not a duration. Write it as 3ms, 30s or 3m.")
    return float(match[1]) * SECONDS_IN[match[2]]


def checked_duration(duration: str) -> str:
    seconds_in(duration)
    return duration


def checked_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise argparse.ArgumentTypeError(f"{name!r} cannot name a folder. Use letters, digits and dashes.")
    return name


def rivals_of(file: File) -> tuple[str, ...]:
    return ("CRF",) if file.kind == "tagging" else ("TF-IDF", "MiniLM")


def in_worker(step: str, file: File, out: Path, model: object, environment: Mapping[str, str] = os.environ) -> Any:
    """Take one of suite_worker.py's steps in a process of its own, on one thread."""
    line = [sys.executable, str(Path(__file__).with_name("suite_worker.py")), step, file.name, str(out), str(model)]
    return json.loads(subprocess.check_output(line, env={**environment, **ONE_THREAD}).splitlines()[-1])


def timing_steps(model: str, file: File) -> list[str]:
    return [f"time {model} {file.name} in round {each}" for each in range(ROUNDS)]


def requests_of(store: Store, model: str, file: File) -> dict[str, float] | None:
    """Sum up a model's timings, if all are done. As in a budget, a text's time is its median over all passes."""
    if not all(rounds := [store.get(step) for step in timing_steps(model, file)]):
        return None
    passes = np.concatenate(rounds)
    times = np.median(passes, axis=0)
    return {
        "mean": float(times.mean()),
        "median": float(np.median(times)),
        "p95": float(np.percentile(times, 95)),
        "quiet_p95": float(np.percentile(passes.min(axis=0), 95)),
        "slow_p95": float(np.percentile(np.median(rounds, axis=1), 95, axis=1).max()),
    }


@dataclass
class Pass:
    """One version of tinysearch, run on the files with one set of flags."""

    store: Store
    name: str

    @property
    def folder(self) -> Path:
        return self.store.folder / "passes" / self.name

    @property
    def settings(self) -> Any:
        return self.store.get(f"pass {self.name}")

    @property
    def environment(self) -> dict[str, str]:
        return {**os.environ, "PYTHONPATH": str(self.folder / "program")}

    def begin(self, checkout: Path, flags: Record) -> None:
        """Fix this pass's program and flags, or check that they are those that it began with."""
        began = self.store.once(f"pass {self.name}", lambda: flags | copy_program(checkout, self.folder / "program"))
        if (earlier := {flag: began[flag] for flag in flags}) != flags:
            sys.exit(f"The pass {self.name} was begun with {earlier}, not {flags}. Give another --name.")
        if began["digest"] != source_digest(checkout):
            print(
                f"The pass {self.name} keeps to its copy of {began['commit']}, which differs from {checkout}. "
                "Give another --name to run that.",
                file=sys.stderr,
            )

    def latency(self, file: File) -> str:
        return str(self.settings["latency"] or file.latency)

    def steps(self, file: File) -> tuple[str, str]:
        return f"run {self.name} {file.name}", f"score {self.name} {file.name}"

    def take(self, file: File) -> None:
        """Run tinysearch on a file and score its export, unless that is done already."""
        run, score = self.steps(file)
        if "failure" not in self.store.once(run, self._run, file):
            self.store.once(score, self._score, file)

    def time(self, file: File, turn: int) -> None:
        if "score" in self.result(file):
            self.store.once(timing_steps(self.name, file)[turn], self._with_export, "time_export", file)

    def result(self, file: File) -> Record:
        """Return all that is known of a file's run. Without a `score`, `failure` says why there is none."""
        run, scored = (self.store.get(step) or {} for step in self.steps(file))
        return {"failure": "not run", **run, **scored, "requests": requests_of(self.store, self.name, file)}

    def _run(self, file: File) -> Record:
        # The download is no part of the time that is measured.
        snapshot_download(MINILM if file.is_english else MULTILINGUAL, allow_patterns=MODEL_FILES)
        # A run that was interrupted would resume from its workdir, and so have more than its time.
        shutil.rmtree(folder := self.folder / file.name, ignore_errors=True)
        folder.mkdir(parents=True)
        data, test = (str(file.path(self.store.folder, part)) for part in ("train", "test"))
        line = [sys.executable, "-m", "tinysearch", "run", "--data", data, "--latency", self.latency(file)]
        line += ["--time", self.settings["time"], "--test", test, "--workdir", "work", "--out", "export", "--json"]
        environment = {**self.environment, "XDG_CACHE_HOME": str(first_time_cache(folder / "cache"))}
        with busy_core() if self.settings["busy"] else nullcontext():
            run = watch(line, folder, environment, HUNG_FACTOR * seconds_in(self.settings["time"]) + HUNG_SECONDS)
        try:
            said = json.loads((folder / "stdout.json").read_bytes())
        except ValueError:
            said = {"error": "It printed no JSON."}
        if run["was_stopped"]:
            return {**run, "failure": "stopped, far past its time"}
        if run["exit_code"] or "error" in said:
            return {**run, "failure": f"failed with exit code {run['exit_code']}", "error": said.get("error")}
        return {**run, "size_bytes": said.get("size_bytes"), "own": {key: said.get(key) for key in OWN_FIGURES}}

    def _with_export(self, step: str, file: File) -> Any:
        return in_worker(step, file, self.store.folder, self.folder / file.name / "export", self.environment)

    def _score(self, file: File) -> Record:
        try:
            return dict(self._with_export("score_export", file))
        except subprocess.CalledProcessError:
            return {"failure": "its export did not load or predict"}


def fit_rivals(store: Store, file: File) -> None:
    for name in rivals_of(file):
        store.once(f"fit {name} {file.name}", in_worker, "fit_rival", file, store.folder, name)


def time_rivals(store: Store, file: File, turn: int) -> None:
    for name in rivals_of(file):
        store.once(timing_steps(name, file)[turn], in_worker, "time_rival", file, store.folder, name)


def rival_results(store: Store, file: File, latency: str) -> dict[str, Record]:
    """Return the rivals that are fitted. Whether one `fits` the budget is None until it has been timed."""
    results = {}
    for name in rivals_of(file):
        if fitted := store.get(f"fit {name} {file.name}"):
            requests = requests_of(store, name, file)
            fits = name == "TF-IDF" or (requests and requests["p95"] <= 1000 * seconds_in(latency))
            results[name] = {**fitted, "requests": requests, "fits": fits}
    return results


def lead_over(rivals: Mapping[str, Record], file: File, ours: Record) -> float | None:
    """Return our lead over the best rival that fits, or None if a figure that it needs is missing."""
    if "score" not in ours or any(rivals.get(name, {}).get("fits") is None for name in rivals_of(file)):
        return None
    return min((float(ours["score"] - each["score"]) for each in rivals.values() if each["fits"]), default=None)


def show_requests(requests: Mapping[str, float] | None) -> str:
    return " / ".join(f"{requests[each]:.2f}" for each in ("mean", "median", "p95")) if requests else "not timed"


def our_cells(ours: Record, budget: str) -> dict[str, str]:
    cells = {"Score (95% interval)": ours["failure"]}
    cells |= dict.fromkeys(("Request, ms", "Budget used", "Wall time", "Silence", "Memory"), "")
    if "score" in ours:
        cells["Score (95% interval)"] = "{:.3f} ({:.3f} to {:.3f})".format(ours["score"], *ours["interval"])
        cells["Request, ms"] = show_requests(ours["requests"])
    if ours["requests"]:
        shares = (ours["requests"][each] / 1000 / seconds_in(budget) for each in ("p95", "quiet_p95", "slow_p95"))
        cells["Budget used"] = "{:.0%} ({:.0%} to {:.0%})".format(*shares)
    if "seconds" in ours:
        cells["Wall time"], cells["Silence"] = f"{ours['seconds']:.0f} s", f"{ours['silence_seconds']:.0f} s"
        cells["Memory"] = f"{ours['peak_bytes'] / 1e9:.1f} GB"
    return {**cells, "Size": f"{ours['size_bytes'] / 1e6:.1f} MB" if ours.get("size_bytes") else ""}


def rival_cells(rivals: Mapping[str, Record]) -> dict[str, str]:
    cells = {}
    for title, rival in ("TF-IDF or CRF", rivals.get("TF-IDF") or rivals.get("CRF")), ("MiniLM", rivals.get("MiniLM")):
        cells[title] = f"{rival['score']:.3f}{', too slow' if rival['fits'] is False else ''}" if rival else ""
        cells[f"{title}, ms"] = show_requests(rival["requests"]) if rival else ""
    return cells


def show_change(ours: Record, earlier: Record) -> str:
    """Say how a score has changed, and whether it now lies outside the earlier one's interval."""
    if "score" not in earlier:
        return f"earlier: {earlier['failure']}"
    if "score" not in ours:
        return f"**no score**, was {earlier['score']:.3f}"
    low, high = earlier["interval"]
    verdict = "**worse**, beyond" if ours["score"] < low else "better, beyond" if ours["score"] > high else "within"
    return f"{100 * (ours['score'] - earlier['score']):+.1f}, {verdict} its interval"


def print_leads(title: str, leads: Mapping[str, float | None]) -> None:
    known = {name: 100 * lead for name, lead in leads.items() if lead is not None}
    if known:
        worst = min(known, key=known.__getitem__)
        lacking = ", ".join(name for name in leads if name not in known)
        print(
            f"Lead over the best rival that fits, on {title} ({len(known)} of {len(leads)}): "
            f"mean {fmean(known.values()):+.1f} points, worst {known[worst]:+.1f} ({worst})."
            + (f" This leaves out {lacking}, for lack of a score or a rival." if lacking else "")
        )


def report(
    store: Store, files: Sequence[File], latency: str | None, current: Pass | None, earlier: Pass | None
) -> None:
    """Print the table. With no `current` pass it has the rivals alone."""
    rows, leads, notes = [], {}, []
    for file in files:
        budget, counts = latency or file.latency, store.get(f"prepare {file.name}")
        row = {"File": file.name, "Rows": "{train:,} / {test:,}".format(**counts), "Metric": file.metric}
        row["Budget"], rivals = budget, rival_results(store, file, budget)
        if current:
            ours = current.result(file)
            leads[file.name] = lead = lead_over(rivals, file, ours)
            row |= (
                our_cells(ours, budget) | rival_cells(rivals) | {"Lead": "" if lead is None else f"{100 * lead:+.1f}"}
            )
            if earlier:
                row[f"Against {earlier.name}"] = show_change(ours, earlier.result(file))
            if ours.get("error"):
                notes.append(f"{file.name} failed: {' '.join(str(ours['error']).split())}")
            if (metric := ours.get("own", {}).get("metric")) not in (None, file.metric):
                notes.append(f"On {file.name}, tinysearch aimed at {metric}, but the table gives {file.metric}.")
        else:
            row |= rival_cells(rivals)
        for name, rival in rivals.items():
            if rival["rows"] < counts["train"]:
                notes.append(f"On {file.name}, {name} learnt from a sample of {rival['rows']:,} training rows.")
        rows.append(row)
    print_table(list(rows[0]), [list(row.values()) for row in rows])
    print(f"\nRequests are the mean / median / 95th percentile, of one text on one thread, on {store.machine}.")
    print("In brackets, the budget used runs from each text's least time to the slowest round.")
    for each in filter(None, (current, earlier)):
        load = ", beside a busy loop" if each.settings["busy"] else ""
        print(f"The pass {each.name} ran {each.settings['commit']} with --time {each.settings['time']}{load}.")
    for note in notes:
        print(note)
    print_leads("all files", leads)
    print_leads("whole texts", {name: lead for name, lead in leads.items() if FILES[name].kind == "text"})


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__, "suite", needs_data=False)
    add = parser.add_argument
    add("--data-dir", type=Path, required=True, help="holds the public files, as suite_files.py names them")
    add("--only", nargs="+", choices=FILES, default=list(FILES), metavar="FILE", help=f"any of {', '.join(FILES)}")
    add("--name", type=checked_name, default="default", help="of this pass")
    add("--program", type=Path, default=Path(__file__).resolve().parents[1], help="the checkout to run")
    add("--against", type=checked_name, metavar="NAME", help="an earlier pass to compare with")
    add("--time", type=checked_duration, default="3m")
    add("--latency", type=checked_duration, help="in place of 3ms for whole texts and 10ms for the other tasks")
    add("--busy", action="store_true", help="keep one core busy during each run")
    add("--again", action="store_true", help="repeat these files' runs, or with --rivals-only the rivals' timings")
    part = parser.add_mutually_exclusive_group().add_argument
    part("--prepare-only", action="store_true", help="only write the files")
    part("--fit-only", action="store_true", help="only fit and score the rivals, which a busy machine can do")
    part("--rivals-only", action="store_true", help="only fit the rivals and time their requests")
    part("--skip-rivals", action="store_true", help="only run tinysearch, and show the rivals that are cached")
    part("--report-only", action="store_true", help="only print what a pass has finished so far")
    arguments = parser.parse_args()
    if not (arguments.program / "pyproject.toml").is_file():
        parser.error(f"{arguments.program} is not a checkout of tinysearch.")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    # Leaving by an exception ends the run that is in progress too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped. Repeat the command to resume."))
    store, files = Store(arguments.out.resolve()), [FILES[name] for name in dict.fromkeys(arguments.only)]
    current, earlier = Pass(store, arguments.name), Pass(store, arguments.against) if arguments.against else None
    for needed in earlier, current if arguments.report_only else None:
        if needed and not needed.settings:
            sys.exit(f"{store.folder} has no pass named {needed.name}.")
    for file in files:
        try:
            store.once(f"prepare {file.name}", file.prepare, arguments.data_dir, store.folder)
        except (FileNotFoundError, ModuleNotFoundError) as error:
            sys.exit(f"Cannot prepare {file.name}: {error}. Check --data-dir, and install the `benchmarks` extra.")
    if arguments.prepare_only:
        return
    if arguments.fit_only or arguments.rivals_only:
        if arguments.again and arguments.rivals_only:
            store.forget(*(step for file in files for name in rivals_of(file) for step in timing_steps(name, file)))
        for file in files:
            fit_rivals(store, file)
        for turn, file in product(range(ROUNDS), files if arguments.rivals_only else []):
            time_rivals(store, file, turn)
        report(store, files, arguments.latency, None, None)
        return
    if not arguments.report_only:
        current.begin(arguments.program, {"time": arguments.time, "latency": arguments.latency, "busy": arguments.busy})
        if arguments.again:
            store.forget(
                *(step for file in files for step in (*current.steps(file), *timing_steps(current.name, file)))
            )
        for file in files:
            current.take(file)
            if not arguments.skip_rivals:
                fit_rivals(store, file)
        for turn, file in product(range(ROUNDS), files):
            current.time(file, turn)
            if not arguments.skip_rivals:
                time_rivals(store, file, turn)
    report(store, files, current.settings["latency"], current, earlier)


if __name__ == "__main__":
    main()
