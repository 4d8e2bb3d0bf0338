"""From the flags that name devices and profiles to a fleet that is ready to time."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace

from tinysearch.backbone import Precision
from tinysearch.errors import InputError, TinysearchError
from tinysearch.progress import say, warn
from tinysearch.settings import Settings, flag
from tinysearch.stages.serving import Served, serving_for
from tinysearch.study.pricing import Profile
from tinysearch.study.profiler import Profiler
from tinysearch.study.targets import Fleet, Target
from tinysearch.workdir import Workdir
from tinysearch_latency import Device, DeviceError, Route, Serving, UnusableDeviceError, parse_device


@contextmanager
def open_fleet(settings: Settings, served: Served) -> Iterator[Fleet]:
    """Every device is reached and checked before the block begins."""
    shared = [_read_shared(Profile.read(path), settings, served) for path in settings.profile]
    if shared:
        settings = settings.defaulting_to(shape_of(shared[0].table.serving))
    try:
        with ExitStack() as stack:
            targets = []
            if routes := _routes(settings):
                serving = serving_for(served, settings)
            for provider, route in routes:
                device = stack.enter_context(Device(replace(serving, device=provider), route))
                targets.append(_live_target(device, Workdir(settings.workdir)))
            targets += [Target(each.path.name, each) for each in shared if not _adopted(each, targets)]
            yield Fleet(tuple(targets), _common_precisions(targets, settings))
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


def _read_shared(profile: Profile, settings: Settings, served: Served) -> Profile:
    """A profile fixes its device's serving settings. Stating others is a mistake."""
    timed = shape_of(profile.table.serving)
    stated = {name: getattr(settings, name) for name in timed if settings.states(name)}
    if "seq_len" in stated:
        stated["seq_len"] = served.seq_len(settings)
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
        if not shared.table.differences(target.profile.table):
            if not target.profile.table.entries:
                target.profile.table = shared.table
            return True
    for target in live:
        differences = ", ".join(shared.table.differences(target.profile.table))
        say(f"{shared.path.name} is not a profile of {target.name}: it has {differences}. It counts as another device.")
    return False


def _common_precisions(targets: Sequence[Target], settings: Settings) -> tuple[Precision, ...]:
    refusals: dict[Precision, str] = {}
    for target in targets:
        for precision in settings.precisions:
            if target.profiler and (refusal := target.profiler.refusal(precision)):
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
    paths = sorted(Workdir(settings.workdir).profile("").parent.glob("*.json")) if keys else []
    stored = [str(each.path) for each in map(Profile.read, paths) if each.table.route in keys and each.precisions]
    return f" To do without it, give --profile {' or '.join(stored)}." if stored else ""
