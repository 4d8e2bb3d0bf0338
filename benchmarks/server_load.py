"""`tinysearch serve` under load, beside the bare model and a transformers pipeline behind the same framework.

The clients run in this process, so they share the machine's cores with the server.
"""

import argparse
import asyncio
import json
import socket
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import numpy as np

import tinysearch
from harness import SST2_TEACHER, print_table
from tinysearch.runtime.session import Runner
from tinysearch.tokenization import tokenize
from tinysearch_latency.worker import usable_cores

SENTENCE = "a quietly wonderful film, though its last hour drags and the cast deserves a better script. "
ROUNDS, TURNS, OVERLOAD = 3, 25, 10


def rival(model: str, port: int) -> None:
    import uvicorn
    from starlette.applications import Starlette
    from starlette.concurrency import run_in_threadpool
    from starlette.requests import Request
    from starlette.responses import JSONResponse
    from starlette.routing import Route
    from transformers import pipeline

    classify = pipeline("text-classification", model, top_k=None)

    async def predict(request: Request) -> JSONResponse:
        return JSONResponse((await run_in_threadpool(classify, (await request.json())["inputs"]))[0])

    uvicorn.run(Starlette(routes=[Route("/predict", predict, methods=["POST"])]), port=port, log_level="error")


@contextmanager
def started(text: str, *line: str) -> Iterator[tuple[int, float]]:
    """The port, and the seconds from a cold process to the first answer."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    begun = time.monotonic()
    with subprocess.Popen([sys.executable, *line, "--port", str(port)], stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with (
                    suppress(OSError),
                    urlopen(f"http://127.0.0.1:{port}/predict", json.dumps({"inputs": text}).encode()),
                ):
                    break
                time.sleep(0.005)
            yield port, time.monotonic() - begun
        finally:
            process.terminate()


async def load(port: int, text: str, clients: int, seconds: float) -> tuple[list[tuple[int, float]], float]:
    """Each request's status and milliseconds, and the seconds that all took. A lost request raises."""
    body, done = json.dumps({"inputs": text}), list[tuple[int, float]]()
    message = f"POST /predict HTTP/1.1\r\nHost: local\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()

    async def client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while (sent := time.perf_counter()) < begun + seconds:
            writer.write(message)
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            done.append((status := int(head.split()[1]), 1000 * (time.perf_counter() - sent)))
            if status == 429:
                await asyncio.sleep(1)  # as its Retry-After asks
        writer.close()

    connections = [await asyncio.open_connection("127.0.0.1", port) for _ in range(clients)]
    begun = time.perf_counter()
    await asyncio.gather(*(client(*each) for each in connections))
    return done, time.perf_counter() - begun


def in_process(call: Callable[[], object], threads: int, seconds: float) -> tuple[float, float]:
    def work(_: int) -> list[float]:
        times = []
        while (start := time.perf_counter()) < end:
            call()
            times.append(1000 * (time.perf_counter() - start))
        return times

    end = time.perf_counter() + seconds
    with ThreadPoolExecutor(threads) as pool:
        times = [each for part in pool.map(work, range(threads)) for each in part]
    return statistics.median(times), len(times) / seconds


def over_http(port: int, text: str, clients: int, seconds: float) -> tuple[float, float]:
    done, took = asyncio.run(load(port, text, clients, seconds))
    if {status for status, _ in done} != {200}:
        sys.exit(f"Some requests failed: {Counter(status for status, _ in done)}")
    return statistics.median(ms for _, ms in done), len(done) / took


def metric(port: int, name: str) -> float:
    with urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
        return next(float(line.split()[-1]) for line in answer.read().decode().splitlines() if line.startswith(name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path, help="a classifier of single texts")
    parser.add_argument("--rival", default=SST2_TEACHER, help="the pipeline's model")
    parser.add_argument("--sentences", type=int, default=5, help="in each request's text")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--port", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.port:
        rival(arguments.rival, arguments.port)
        return
    model, text, seconds = tinysearch.load(arguments.export), SENTENCE * arguments.sentences, arguments.seconds
    batch, runner = tokenize(model.export.tokenizer, [(text,)]).batch(np.arange(1)), Runner(model.export.model)
    figures: dict[str, list[Any]] = {"the bare graph": [], "`predict`": [], "`serve`": []}
    with started(text, "-m", "tinysearch", "serve", str(arguments.export)) as (port, cold):
        # They take turns, so that a slow spell of the machine falls on all.
        for _ in range(TURNS):
            for name, call in (
                ("the bare graph", lambda: runner.run(batch)),
                ("`predict`", lambda: model.predict(text)),
            ):
                figures[name].append(
                    (in_process(call, 1, seconds / 30)[0], in_process(call, usable_cores(), seconds / 10)[1])
                )
            figures["`serve`"].append(
                (over_http(port, text, 1, seconds / 30)[0], over_http(port, text, 64, seconds / 5)[1])
            )
        with urlopen(f"http://127.0.0.1:{port}/info") as answer:
            clients = OVERLOAD * json.load(answer)["max_concurrent_requests"]
        memory, flood = [metric(port, "process_resident_memory_bytes")], []
        for _ in range(ROUNDS):
            flood += asyncio.run(load(port, text, clients, 2 * seconds))[0]
            memory.append(metric(port, "process_resident_memory_bytes"))
    table = [[name, *map(statistics.median, zip(*each, strict=True))] for name, each in figures.items()]
    with started(text, __file__, str(arguments.export), "--rival", arguments.rival) as (port, rivals_cold):
        table.append(["the pipeline", over_http(port, text, 1, seconds)[0], over_http(port, text, 64, seconds)[1]])
    print(f"{batch.inputs['input_ids'].size} tokens, {usable_cores()} cores")
    print_table(
        ["", "Median, one client", "A second, under load"], [[a, f"{b:.2f} ms", f"{c:,.0f}"] for a, b, c in table]
    )
    turns = list(zip(*figures.values(), strict=True))
    added = statistics.median(served[0] - predicted[0] for _, predicted, served in turns)
    share = statistics.median(served[1] / bare[1] for bare, _, served in turns)
    print(f"Turn by turn, HTTP adds {added:.2f} ms to `predict`, and gives {share:.0%} of the bare graph's rate.")
    print(f"From a cold process to the first answer: {cold:.2f} s, and {rivals_cold:.1f} s for the pipeline.")
    for status, count in sorted(Counter(status for status, _ in flood).items()):
        median = statistics.median(ms for each, ms in flood if each == status)
        print(f"With {clients:,} clients: {count:,} times {status}, at a median of {median:.0f} ms.")
    print("MB before, and after each round:", ", ".join(f"{each / 1e6:.0f}" for each in memory))


if __name__ == "__main__":
    main()
