"""Name the packages that this Python lacks, and supply them from the checkout's wheels where those are present.

Nothing is installed: a wheel is unpacked into a temporary folder, and only if what is installed will not do.
"""

import configparser
import zipfile
from importlib import metadata
from pathlib import Path

from benchmarks.harness import ROOT

WHEELS = ROOT / ".wheels"
_INDIRECT = ("chardet", "et-xmlfile")  # CleverCSV and openpyxl import them
_FOR_PYDANTIC = ("annotated-types", "pydantic-core", "typing-extensions>=4.16", "typing-inspection")
_FOR_TESTS = ("beartype", "concept-erasure", "gguf", "hypothesis", "peft", "pytest", "trl")


def requirements() -> list[str]:
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    return [*setup["options"]["install_requires"].strip().splitlines(), *_INDIRECT, *_FOR_PYDANTIC, *_FOR_TESTS]


def supply(wheels: Path, site: Path) -> list[str]:
    """Unpack into `site` each wheel that is needed. Returns what the user should know, a line each."""
    try:
        from packaging.requirements import Requirement
    except ImportError:
        return ["MISSING: packaging, and so transformers too. Name another Python: make gpu-check PYTHON=..."]
    findings, lacking = [], []
    for requirement in map(Requirement, requirements()):
        installed = _installed_version(requirement.name)
        if installed and requirement.specifier.contains(installed, prereleases=True):
            continue
        if wheel := _wheel_of(requirement.name, wheels):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)
            findings.append(f"Using {wheel.name}" + (f" in place of {installed}" if installed else ""))
        else:
            lacking.append(f"{requirement} (found {installed})" if installed else str(requirement))
    if lacking:
        findings.append(f"MISSING: {'; '.join(lacking)}. Whatever needs them will fail.")
        findings.append("Install them, or run `make gpu-wheels` where there is a network and bring .wheels along.")
    return findings


def _installed_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _wheel_of(name: str, wheels: Path) -> Path | None:
    """A wheel of that package that this Python can import."""
    from packaging.tags import sys_tags
    from packaging.utils import canonicalize_name, parse_wheel_filename

    for wheel in sorted(wheels.glob("*.whl")):
        package, _, _, tags = parse_wheel_filename(wheel.name)
        if package == canonicalize_name(name) and not tags.isdisjoint(sys_tags()):
            return wheel
    return None
