"""What a run records of the software that trained it: the versions, the command, and the state of the user's code."""

import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import gymnasium

from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.config.options import flag
from rl_mpi.datasets.options import COLUMN_OPTIONS
from rl_mpi.user_code.fingerprints import fingerprint, fingerprint_of_names, is_users_code

_RECORDED_PACKAGES = ("rl_mpi", "torch", "numpy", "numba", "scipy", "gymnasium", "pettingzoo", "mujoco", "mpi4py")
_NAMING_OPTIONS = ("alg", "env", "cost_fn", "controller", "network", "critic_network")
"""The options that may name a module of the user's, as module:NAME."""
GIT_SECONDS = 10


@cache
def versions() -> dict[str, str]:
    """Returns the versions of Python and of the main packages."""
    installed = {name: found.version for name in _RECORDED_PACKAGES for found in metadata.distributions(name=name)}
    return {"python": platform.python_version(), **installed}


def of_this_job(config: AlgorithmConfig) -> dict[str, Any]:
    modules = _named_modules(config)
    files = [Path(file) for module in modules if (file := getattr(module, "__file__", None))]
    own_files = [file for file in files if "site-packages" not in file.parts]
    commits = (_git_commit(path) for path in [*own_files, Path()])
    # A task or a method from an installed package is recorded by that package's version.
    providers = metadata.packages_distributions() if len(own_files) < len(files) else {}
    packages = {name for module in modules for name in providers.get(module.__name__.partition(".")[0], ())}
    named = {name: metadata.version(name) for name in sorted(packages)}
    return {
        "versions": versions() | named,
        "command": shlex.join([Path(sys.executable).name, *sys.orig_argv[1:]]),
        "git_commit": next(filter(None, commits), None),
        "code": code_fingerprints(config.model_dump(mode="json"), as_imported=True),
    }


def code_fingerprints(options: Mapping[str, Any], *, as_imported: bool = False) -> dict[str, str]:
    """Returns a hash of the user's code for each option that names any.

    It is of the code that a new process would find, or else of the code `as_imported` by this one.
    """
    hashes = {}
    for option, value in options.items():
        texts = [text for text in (value if isinstance(value, list) else [value]) if isinstance(text, str)]
        names = [name[0] for text in texts if (name := re.match(r"\w[\w.]*[:.]\w[\w.]*", text))]
        if names and option not in ("name", "init_from", "cost_keys", "log_info", "dataset", *COLUMN_OPTIONS):
            hashes[option] = fingerprint_of_names(names, as_imported=as_imported)
    of_factory = re.fullmatch(r"<.* ([0-9a-f]+)>", options["env"])
    hashes["env"] = (
        of_factory[1] if of_factory else hashes.get("env") or _fingerprint_of_id(options["env"], as_imported)
    )
    return {option: own for option, own in hashes.items() if own}


def _fingerprint_of_id(env_id: str, as_imported: bool) -> str | None:
    """The hash of a task that the user's program has registered with Gymnasium, or None for any other task."""
    if not (spec := gymnasium.registry.get(env_id)):
        return None
    maker: Any = spec.entry_point or spec.vector_entry_point
    module = maker.partition(":")[0] if isinstance(maker, str) else getattr(maker, "func", maker).__module__
    if not is_users_code(str(module)):
        return None
    code = fingerprint_of_names([maker], as_imported=as_imported) if isinstance(maker, str) else maker
    return fingerprint([code, spec.kwargs, spec.max_episode_steps])


def code_history(provenance: Mapping[str, Any]) -> dict[str, str]:
    """Returns the hashes of all the jobs of a run, by option. A + joins those that differ between jobs."""
    jobs = [job.get("code") or {} for job in [*provenance["earlier_jobs"], provenance]]
    options = {option for job in jobs for option in job}
    return {option: "+".join(dict.fromkeys(job[option] for job in jobs if option in job)) for option in options}


def differences(earlier: Mapping[str, Any], present: Mapping[str, Any]) -> list[str]:
    """Returns a phrase for each version, commit and hash of code that two jobs both recorded and that differs."""

    def states(job: Mapping[str, Any]) -> dict[str, Any]:
        code = {f"the code of {flag(option)}": own for option, own in job.get("code", {}).items()}
        return {**job.get("versions", {}), "the git commit": job.get("git_commit"), **code}

    then, now = states(earlier), states(present)
    shared = (name for name in now if then.get(name) and now[name])
    return [f"{name} was {then[name]} and is now {now[name]}" for name in shared if then[name] != now[name]]


def _named_modules(config: AlgorithmConfig) -> list[Any]:
    names = (str(getattr(config, option)).partition(":") for option in _NAMING_OPTIONS)
    return [sys.modules[module] for module, colon, _ in names if colon and module in sys.modules]


def _git_commit(path: Path) -> str | None:
    """The commit of the repository around a file or a folder. It ends in -dirty if that commit lacks the file, or if
    a tracked file has changed since."""

    def git(*words: str) -> str:
        folder = path.parent  # The parent of the working directory, which is ".", is that directory too.
        job = subprocess.run(["git", *words], cwd=folder, capture_output=True, text=True, timeout=GIT_SECONDS)
        return job.stdout.strip()

    try:
        commit = git("describe", "--always", "--dirty", "--abbrev=40", "--exclude=*")
        is_untracked = commit and path.is_file() and not git("ls-files", "--", path.name)
    except (OSError, subprocess.TimeoutExpired):  # A run needs no git.
        return None
    return f"{commit.removesuffix('-dirty')}-dirty" if is_untracked else commit
