"""Runs a command for only a share of the time, as a much slower device would: throttle.py 0.25 COMMAND..."""

import os
import signal
import sys
import time

PERIOD_SECONDS = 0.001


def main(share: float, command: list[str]) -> None:
    """This process becomes the command, so that whoever kills it kills the command. A child does the stopping."""
    target = os.getpid()
    if os.fork():
        os.execvp(command[0], command)
    for descriptor in (0, 1):
        os.close(descriptor)
    while os.getppid() == target:
        os.kill(target, signal.SIGSTOP)
        time.sleep(PERIOD_SECONDS * (1 - share))
        os.kill(target, signal.SIGCONT)
        time.sleep(PERIOD_SECONDS * share)


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:])
