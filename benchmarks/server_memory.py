"""The server's peak memory while many clients send it the longest texts that it answers, and longer ones."""

import argparse
import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError
from urllib.request import urlopen

import psutil

from harness import print_table
from server_load import started

SENTENCE = "Anna went to Paris on a day in May. "
# Clients, and the characters that each sends.
LOADS = ((1, 100), (64, 1_900_000), (8, 280_000))


def ask(port: int, characters: int) -> int:
    text = (SENTENCE * (1 + characters // len(SENTENCE)))[:characters]
    try:
        with urlopen(f"http://127.0.0.1:{port}/predict", json.dumps({"inputs": text}).encode()) as answer:
            answer.read()
            return int(answer.status)
    except HTTPError as error:
        return error.code


def main() -> None:
    parser, rows = argparse.ArgumentParser(description=__doc__), []
    parser.add_argument("export", help="a tagger, which reads all of a text")
    with started(SENTENCE, "-m", "tinysearch", "serve", parser.parse_args().export) as (port, _):
        (server,) = psutil.Process().children()
        for clients, characters in LOADS:
            with ThreadPoolExecutor(clients) as pool:
                asked, peak = [pool.submit(ask, port, characters) for _ in range(clients)], server.memory_info().rss
                while not all(each.done() for each in asked):
                    peak = max(peak, server.memory_info().rss)
                    time.sleep(0.01)
            statuses = Counter(each.result() for each in asked)
            rows.append((clients, f"{characters:,}", dict(statuses), f"{peak / 1e6:.0f} MB"))
    print_table(("Clients", "Characters", "Statuses", "Peak memory"), rows)


if __name__ == "__main__":
    main()
