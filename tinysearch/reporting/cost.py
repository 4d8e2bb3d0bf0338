"""What a million texts cost to answer, from the time of whole requests."""

import math

from tinysearch.results import RequestLatency

# An assumption, which the page states beside every sum that rests on it.
DOLLARS_A_CORE_HOUR = 0.04


def core_hours(requests: RequestLatency) -> float:
    """For a million texts, with the core never idle."""
    return 1e6 / requests.texts_per_core_second / 3600


def format_hours(requests: RequestLatency) -> str:
    return _rounded(core_hours(requests), 0)


def format_dollars(requests: RequestLatency) -> str:
    return "$" + _rounded(core_hours(requests) * DOLLARS_A_CORE_HOUR, 2)


def _rounded(amount: float, least_places: int) -> str:
    """To two figures or more, so that a fraction of a cent does not read as nothing."""
    return f"{amount:,.{max(least_places, 1 - math.floor(math.log10(amount)))}f}"
