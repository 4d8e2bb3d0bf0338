"""From the flags that name devices and profiles to a fleet that is ready to time."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace

from tinysearch.architectures import Precision
from tinysearch.config.settings import SERVING_SETTINGS, Settings
from tinysearch.errors import InputError, TinysearchError, flag
from tinysearch.graph.dialect import Dialect, Timed
from tinysearch.profiling.lengths import TextLengths, serving_for
from tinysearch.profiling.pricing import Profile, stored_profiles
from tinysearch.profiling.profiler import Profiler
from tinysearch.profiling.targets import Fleet, Target
from tinysearch.progress import say, warn
from tinysearch.workdir import Workdir
from tinysearch_latency import Device, DeviceError, Route, Serving, UnusableDeviceError, parse_device

_WORKLOAD = ("batch", "seq_len", "percentile")
# A profile whose reference graph ran at a speed further from this device's is of another machine of the same name.
_SAME_SPEED = 1.5


@contextmanager
def open_fleet(
    settings: Settings, served: TextLengths, also_for: Sequence[Timed] = (), *, remember: bool = False
) -> Iterator[Fleet]:
    """Every device is reached and checked before the block begins. Graphs must suit `also_for` too.

    With `remember`, the workdir keeps the settings at once, so that a retry after a failure goes to the same devices.
    """
    workdir, routes = Workdir(settings.workdir), _routes(settings)
    shared = [_read_shared(Profile.read(path), settings, served, has_live=bool(routes)) for path in settings.profile]
    try:
        with ExitStack() as stack:
            targets = []
            if routes:
                inherited = {name: getattr(each.table.serving, name) for each in shared[:1] for name in _WORKLOAD}
                serving = serving_for(served, settings.defaulting_to(inherited))
            for provider, route in routes:
                device = stack.enter_context(Device(replace(serving, device=provider), route))
                targets.append(_live_target(device, workdir))
            targets += [Target(each.path.name, each) for each in shared if not _adopted(each, targets)]
            for target in targets:
                if settings.predictor == "mlp" and not target.profiler:
                    raise InputError(
                        f"--predictor mlp errs too much to promise for the absent {target.name}. Leave it out."
                    )
                target.profile.uses_mlp = settings.predictor == "mlp"
            dialect = Dialect.suiting(
                [*(each.profile.table for each in targets), *also_for], portable=settings.portable
            )
            if dialect.portable and any(not each.profiler and each.serving.device == "cpu" for each in targets):
                warn(
                    "A CPU's profile prices ONNX Runtime's own operators, and this graph is portable. Confirm it there."
                )
            fleet = Fleet(tuple(targets), _common_precisions(targets, settings), dialect)
            if remember:
                workdir.remember(settings.remembered(SERVING_SETTINGS))
            yield fleet
    except UnusableDeviceError as error:
        raise InputError(f"{error}{_absent_advice(settings)}") from error
    except DeviceError as error:
        raise TinysearchError(str(error)) from error


def shape_of(serving: Serving) -> dict[str, object]:
    """The serving settings that do not say where."""
    return {name: value for name, value in asdict(serving).items() if name != "device"}


def _routes(settings: Settings) -> list[tuple[str, Route]]:
    """--device, --via and --python pair up in order. One that is given once applies to all."""
    given = {"device": settings.device, "via": settings.via, "python": settings.python}
    count = max(map(len, given.values())) or int(not settings.profile)
    if uneven := [name for name, values in given.items() if len(values) not in (0, 1, count)]:
        raise InputError(
            f"There are {count} devices, so give {flag(uneven[0])} once for all of them, or once for each."
        )
    routes = []
    for index in range(count):
        provider, route = parse_device(settings.device[index % len(settings.device)] if settings.device else "cpu")
        via = settings.via[index % len(settings.via)] if settings.via else ()
        python = settings.python[index % len(settings.python)] if settings.python else ""
        try:
            routes.append((provider, replace(route, via=via, python=python, timeout=settings.timeout)))
        except ValueError as error:
            raise InputError(f"--python with --via: {error}") from error
    return list(dict.fromkeys(routes))


def _live_target(device: Device, workdir: Workdir) -> Target:
    if str(device.route):
        say(f"Reached {device.name}: {device.info}.")
    if device.serving.threads > device.cores:
        warn(f"--threads is {device.serving.threads}, but {device.name} may use only {device.cores} of its cores.")
    profiler = Profiler(workdir, device)
    return Target(device.name, profiler.profile, profiler)


def _read_shared(profile: Profile, settings: Settings, served: TextLengths, *, has_live: bool) -> Profile:
    """A profile fixes its device's serving settings. Stating others is a mistake, but for a live device's threads."""
    timed = {name: getattr(profile.table.serving, name) for name in (*_WORKLOAD, *(() if has_live else ("threads",)))}
    stated = {name: getattr(settings, name) for name in timed if settings.states(name)}
    if "seq_len" in stated:
        stated["seq_len"] = served.seq_len(settings)
    say(f"{profile.path.name}: {profile.table.device} at {profile.table.serving}. Those settings apply to it.")
    if clashes := [
        f"{flag(name)} {timed[name]:g}, not {each:g}" for name, each in stated.items() if each != timed[name]
    ]:
        raise InputError(
            f"{profile.path} was timed with {' and '.join(clashes)}. Leave that out, or profile again with it."
        )
    if profile.table.serving.seq_len > served.positions:
        raise InputError(
            f"{profile.path} was timed at {profile.table.serving.seq_len} tokens, but the model reads at most "
            f"{served.positions}. Profile the device again with a lower --seq-len."
        )
    served.report_longer(profile.table.serving.seq_len)
    return profile


def _adopted(shared: Profile, live: Sequence[Target]) -> bool:
    """A profile of a device that is here serves as that device's own."""
    for target in live:
        assert target.profiler
        differences = shared.table.differences(target.profile.table)
        if not differences and shared.table.references_ms:
            ratio = shared.table.usual_reference_ms / target.profiler.reference_ms()
            differences = [f"timings {ratio:.2g} times as long"] * (not 1 / _SAME_SPEED < ratio < _SAME_SPEED)
        if not differences:
            say(f"{shared.path.name} matches {target.name}, so it serves as that device's profile.")
            if not target.profile.table.entries:
                target.profile.table = shared.table
            return True
        say(f"{shared.path.name} is not a profile of {target.name}: it has {', '.join(differences)}.")
    return False


def _common_precisions(targets: Sequence[Target], settings: Settings) -> tuple[Precision, ...]:
    refusals: dict[Precision, str] = {}
    for target in targets:
        for precision in settings.precisions:
            if target.profiler and (refusal := target.profiler.precision_refusal(precision)):
                providers = ", ".join(target.profiler.device.providers)
                refusals[precision] = f"{refusal} The providers there are {providers}."
            elif not target.profiler and precision not in target.profile.precisions:
                refusals[precision] = f"{target.name} holds no finished timings in {precision}."
    if len(refusals) == len(settings.precisions):
        raise InputError(f"{next(iter(refusals.values()))} Choose another device or --precision.")
    for precision, refusal in refusals.items():
        say(f"{precision} is not considered. {refusal}")
    return tuple(precision for precision in settings.precisions if precision not in refusals)


def _absent_advice(settings: Settings) -> str:
    """Names the stored profiles of a device that cannot be reached now."""
    keys = {Profiler.route_key(route) for _, route in _routes(settings)} - {""}
    stored = [
        str(each.path)
        for each in stored_profiles(Workdir(settings.workdir))
        if each.table.route in keys and each.precisions
    ]
    return f" To do without it, give --profile {' or '.join(stored)}." if stored else ""
