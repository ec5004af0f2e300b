"""Where a plugin runs. Its own environment sees our packages, and its own come first."""

import os
import pickle
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import venv
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import feedrate
from feedrate.durable import checksum, read_json, write_json
from feedrate.errors import FeedrateError, Unsupported, describe, log_traceback, quoted
from feedrate.imports import checksum_of, with_imports
from feedrate.plugins.registry import Plugin

HOME = "FEEDRATE_ENVS"  # the variable that moves them
_STAMP = "feedrate.json"
_NO_NETWORK = ("unshare", "--user", "--map-current-user", "--net")


def home() -> Path:
    return Path(os.environ.get(HOME) or Path(sys.prefix, "peers")).absolute()


def _packages(folder: Path) -> str:
    return sysconfig.get_path("purelib", "venv", {"base": folder})


def _wanted(plugin: Plugin) -> str:
    assert plugin.requirements
    return checksum(Path(plugin.requirements).read_bytes())


def _stamp(plugin: Plugin) -> dict[str, Any]:
    """Empty unless it has an environment that is finished and up to date."""
    stamp: Any = read_json(home() / plugin.name / _STAMP) if plugin.requirements else None
    current = stamp and stamp.get("requirements") == _wanted(plugin)
    return stamp if current and (home() / plugin.name / "bin" / "python").exists() else {}


def python_of(plugin: Plugin) -> str:
    return str(home() / plugin.name / "bin" / "python") if _stamp(plugin) else sys.executable


def _absent(plugin: Plugin) -> list[str]:
    tops = dict.fromkeys(name.partition(".")[0] for name in plugin.libraries)
    return [name for name in tops if not find_spec(name)]


@cache
def _can_cut_off() -> bool:
    found = shutil.which(_NO_NETWORK[0])
    return (
        bool(found) and not subprocess.run([*_NO_NETWORK, "true"], capture_output=True).returncode
    )


def install_command(plugin: Plugin) -> str:
    program = Path(sys.executable).with_name("feedrate")
    own = [sys.executable, "-m", "feedrate"] if not program.exists() else [str(program)]
    on_path = shutil.which("feedrate") == str(program)
    return shlex.join([*(["feedrate"] if on_path else own), "install", plugin.name])


def obstacle(plugin: Plugin) -> str:
    """Why it cannot run on this machine, and what to do; or ""."""
    if not _stamp(plugin) and (absent := _absent(plugin)):
        if plugin.requirements:
            return f"{plugin.title} is not installed. Run: {install_command(plugin)}"
        return f"{plugin.title} is not installed: {sys.executable} cannot import {absent[0]}"
    if plugin.offline and not _can_cut_off():
        return (
            f"{plugin.title} would report usage, so it runs only without a network, and "
            f"`{' '.join(_NO_NETWORK)}` fails on this machine"
        )
    return ""


def command(plugin: Plugin, module: str, python: str = "") -> list[str]:
    return [*_NO_NETWORK * plugin.offline, python or python_of(plugin), "-P", "-m", module]


def variables() -> dict[str, str]:
    """A checkout must be found by a Python that has another one installed, or none."""
    parent = Path(feedrate.__file__).parents[1]
    paths = [str(parent)] * (parent.name == "workflow") + [os.environ.get("PYTHONPATH", "")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}


def _has_network() -> bool:
    import psutil

    return any(link.isup for name, link in psutil.net_if_stats().items() if name != "lo")


def import_libraries(plugin: Plugin) -> None:
    if plugin.offline and _has_network():
        raise FeedrateError(
            f"{plugin.title} would report usage. Start Python without a network: "
            f"{shlex.join([*_NO_NETWORK, python_of(plugin)])}"
        )
    for name in plugin.libraries:
        import_module(name)


def enter(plugin: Plugin) -> None:
    """A user's own process can take on an environment that replaces none of our packages."""
    if reason := obstacle(plugin):
        raise FeedrateError(f"{reason}.")
    if _absent(plugin):
        if _stamp(plugin)["replaces"]:
            raise FeedrateError(
                f"{plugin.title} needs other versions of {', '.join(_stamp(plugin)['replaces'])}. "
                f"Run your program with {quoted(python_of(plugin))}."
            )
        site.addsitedir(_packages(home() / plugin.name))
    import_libraries(plugin)


def versions(plugin: Plugin) -> dict[str, str]:
    """Of its libraries; empty if it is not installed."""
    return _stamp(plugin).get("versions") or ({} if _absent(plugin) else _versions_here(plugin))


def files_of(module: ModuleType) -> list[Path]:
    """Its own file or package, and all that it imports from its holder or from beside that."""
    own = Path(str(module.__file__))
    is_package = own.name == "__init__.py"
    files = sorted(own.parent.rglob("*.py")) if is_package else [own]
    holder, root = module.__name__.rpartition(".")[0], is_package + module.__name__.count(".")
    return with_imports(files, holder, own.parents[is_package], [own.parents[root]])


def state(plugin: Plugin) -> dict[str, Any]:
    """What its copies and results depend on: they are made anew when any of it changes."""
    files = [*files_of(plugin.module), *filter(None, [plugin.requirements])]
    code = checksum_of(map(Path, files))
    return {"runs": not obstacle(plugin), "versions": versions(plugin), "code": code}


@cache
def _versions_here(plugin: Plugin) -> dict[str, str]:
    owners = metadata.packages_distributions() if plugin.libraries else {}
    names = (own for name in plugin.libraries for own in owners.get(name.partition(".")[0], ()))
    return {name: metadata.version(name) for name in sorted(names)}


def call(plugin: Plugin, function: Callable[..., Any], *arguments: Any, python: str = "") -> Any:
    """Runs one of our functions in the plugin's environment, once its libraries are imported."""
    with tempfile.TemporaryDirectory(prefix="feedrate-") as folder:
        (letter := Path(folder, "call")).write_bytes(pickle.dumps((plugin, function, arguments)))
        started = [*command(plugin, __name__, python), folder, str(os.getpid())]
        status = subprocess.run(started, env=variables(), stdin=subprocess.DEVNULL).returncode
        if not (answer := letter.with_name("answer")).exists():
            raise FeedrateError(f"{plugin.title} ended with status {status}, and no result.")
        value = pickle.loads(answer.read_bytes())
    if isinstance(value, Exception):
        raise value
    return value


def _end_with(parent: int) -> None:
    """A writer that outlived a killed job would write beside the next."""
    import psutil

    while os.getppid() == parent:
        time.sleep(0.2)
    for process in (*psutil.Process().children(recursive=True), psutil.Process()):
        with suppress(psutil.Error):
            process.kill()


def _answer(folder: Path) -> None:
    plugin, function, arguments = pickle.loads((folder / "call").read_bytes())
    try:
        import_libraries(plugin)
        value = function(plugin, *arguments)
    except Exception as error:
        log_traceback()
        if isinstance(error, Unsupported):
            value = Unsupported(str(error))
        elif isinstance(error, OSError) and error.errno:
            value = OSError(error.errno, error.strerror, error.filename)
        else:
            value = FeedrateError(f"{plugin.title}: {describe(error)}")
    (folder / "answer").write_bytes(pickle.dumps(value))


def _names_in(paths: list[str]) -> set[str]:
    return {own.name.lower().replace("_", "-") for own in metadata.distributions(path=paths)}


def install(plugin: Plugin) -> bool:
    """Whether there was anything to do."""
    if not plugin.requirements:
        raise FeedrateError(f"{plugin.name} has no environment of its own. {obstacle(plugin)}")
    if _stamp(plugin):
        return False
    folder = home() / plugin.name
    if folder.exists() and any(folder.iterdir()) and not (folder / _STAMP).exists():
        raise FeedrateError(f"{quoted(folder)} exists, and feedrate did not make it.")
    shutil.rmtree(folder, ignore_errors=True)
    write_json(folder / _STAMP, {})
    venv.create(folder, symlinks=True, with_pip=not find_spec("pip"))
    ours = [*site.getsitepackages(), *[site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)]
    lines = (f"import site; site.addsitedir({path!a})\n" for path in ours)
    Path(_packages(folder), "feedrate.pth").write_text("".join(lines))

    python, log = str(folder / "bin" / "python"), folder / "install.log"
    # Left to choose, pip would bring a second torch for some, and libraries that are never used.
    pip = [python, "-m", "pip", "install", "--no-deps", "--requirement", str(plugin.requirements)]
    with open(log, "w") as file:
        if subprocess.run(pip, stdout=file, stderr=file, stdin=subprocess.DEVNULL).returncode:
            raise FeedrateError(
                f"{plugin.title} did not install: see {quoted(log)}. The top of "
                f"{quoted(plugin.requirements)} says what it needs of the system."
            )
    if plugin.offline and not _can_cut_off():
        raise FeedrateError(f"{plugin.title} needs `{' '.join(_NO_NETWORK)}`, which fails here.")
    stamp = {
        "requirements": _wanted(plugin),
        "versions": call(plugin, _versions_here, python=python),
        "replaces": sorted(_names_in([_packages(folder)]) & _names_in(ours)),
    }
    write_json(folder / _STAMP, stamp)
    return True


if __name__ == "__main__":
    threading.Thread(target=_end_with, args=[int(sys.argv[2])], daemon=True).start()
    _answer(Path(sys.argv[1]))
    sys.stderr.flush()
    os._exit(0)  # some libraries leave threads that never end
