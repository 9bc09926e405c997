"""Carries out a plan, and finds what is left if a step fails."""

import hashlib
import importlib
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from torchport.core.messages import say
from torchport.requirements.decisions import redact
from torchport.requirements.installer import Installer
from torchport.requirements.machine import installed_packages
from torchport.requirements.planning.plan import Plan, Separate
from torchport.requirements.sources.backend_call import EDITABLE_SETTINGS
from torchport.requirements.sources.builder import Builder, BuildFailed
from torchport.requirements.sources.metadata import Unreadable
from torchport.requirements.sources.reader import MetadataReader
from torchport.requirements.wanted import Wanted


class Installation:
    def __init__(self, plan: Plan, installer: Installer, builder: Builder, reader: MetadataReader) -> None:
        self._plan, self._installer, self._builder, self._reader = plan, installer, builder, reader

    def run(self) -> list[Wanted] | None:
        """None if every step succeeded; otherwise the requirements that are still not met."""
        plan = self._plan
        if not (self._install_hashed() and self._install_requirements()):
            return [*_unmet(plan.requirements), *(step.wanted for step in plan.separate if not _is_present(step))]
        return [step.wanted for step in plan.separate if not self._install_separately(step)] or None

    def _install_hashed(self) -> bool:
        """pip checks hashes for all requirements or for none, so those that still have theirs go first."""
        hashed = [wanted for wanted in self._plan.requirements if wanted.hashes]
        return not hashed or self._install(map(_with_hashes, hashed), "--no-deps", "--require-hashes")

    def _install_requirements(self) -> bool:
        plan = self._plan
        lines = [wanted.line() for wanted in plan.requirements]
        if plan.constraints:
            file = self._installer.scratch / "constraints.txt"
            file.write_text("".join(f"{wanted.line()}\n" for wanted in plan.constraints), "utf-8")
            lines.append(f"-c {file.name}")
        if not any(flag == "--no-binary" for flag, _ in plan.options):
            lines += [f"--only-binary {name}" for name in plan.wheels_only]
        return not plan.requirements or self._install(lines)

    def _install_separately(self, step: Separate) -> bool:
        if _is_present(step):
            return True
        wanted, folder = step.wanted, step.metadata.folder
        alone = ["--no-deps", *(self._installer.any_python if wanted.location else ())]
        try:
            if folder and wanted.editable and not wanted.is_local:
                folder = _keep_checkout(wanted, folder)
            if folder and step.metadata.needs_own_build:
                return self._install([self._build(step, folder).as_uri()], *alone, *self._reinstall(wanted))
        except (Unreadable, OSError) as error:
            details = f"\n{error.last_lines}" if isinstance(error, BuildFailed) else f" {error}"
            say(redact(f"could not build {wanted.line()}:{details}"))
            return False
        if folder and wanted.editable:
            settings = EDITABLE_SETTINGS.items() if (folder / "setup.py").is_file() else ()
            flags = [f"--config-settings={key}={value}" for key, value in settings]
            return self._install([], *alone, *flags, "-e", str(folder))
        return self._install([_with_hashes(wanted)], *alone, *["--require-hashes"] * bool(wanted.hashes))

    def _build(self, step: Separate, folder: Path) -> Path:
        if step.wanted.hashes and step.release and step.release.sdist:
            folder = self._reader.of_link(step.release.sdist, step.wanted.hashes).folder or folder
        say(f"building {step.wanted.name} beside the installed torch")
        if step.metadata.has_cuda_code and (wheel := self._with_cuda_kernels(step.wanted, folder)):
            return wheel
        wheel = self._builder.wheel(folder, step.wanted.editable)
        if step.metadata.has_cuda_code:
            extensions = self._builder.extensions(folder)
            built = f"with {', '.join(extensions)} for the CPU" if extensions else "as Python alone, with no extension"
            say(f"built {step.wanted.name} {built}. Its CUDA kernels are missing.")
        return wheel

    def _with_cuda_kernels(self, wanted: Wanted, folder: Path) -> Path | None:
        """A released package that has its own kernels for the CPU, as torch_scatter has, is better off with those."""
        if self._builder.extensions(folder) and not wanted.location:
            return None
        try:
            wheel = self._builder.wheel(folder, wanted.editable, keeps_cuda=True)
        except BuildFailed as error:
            say(
                redact(
                    f"could not build the CUDA kernels of {wanted.name}, so it is built without them:\n{error.reason}"
                )
            )
            return None
        if names := ", ".join(self._builder.extensions(folder)):
            say(f"built {wanted.name} with {names}. Its CUDA kernels run on the CPU, under `torchport run` only.")
        else:
            say(f"built {wanted.name} as Python alone: its setup.py names no extension.")
        return wheel

    def _reinstall(self, wanted: Wanted) -> list[str]:
        """A folder's code may have changed while its version has not."""
        return ["--force-reinstall"] if wanted.location else []

    def _install(self, lines: Iterable[str], *flags: str) -> bool:
        return self._installer.install(lines, self._plan.options, *flags)


def _is_present(step: Separate) -> bool:
    return step.release is not None and step.release.is_installed


def _with_hashes(wanted: Wanted) -> str:
    return " ".join([wanted.line(), *(f"--hash={digest}" for digest in wanted.hashes)])


def _keep_checkout(wanted: Wanted, folder: Path) -> Path:
    """An editable repository needs a lasting home. pip's is the environment's `src`; each URL gets its own there."""
    home = Path(sys.prefix, "src", f"{wanted.name}-{hashlib.sha256(wanted.location.encode()).hexdigest()[:8]}")
    if not home.exists():
        draft = home.with_name(f"{home.name}.partial")
        shutil.rmtree(draft, ignore_errors=True)
        shutil.copytree(folder, draft, symlinks=True)
        draft.rename(home)
    return home


def _unmet(requirements: Iterable[Wanted]) -> list[Wanted]:
    importlib.invalidate_caches()
    installed = installed_packages()
    return [
        wanted
        for wanted in requirements
        if wanted.name not in installed
        or not wanted.specifier.contains(installed[wanted.name].version, prereleases=True)
    ]
