"""Builds the CPU kernels into the wheel, with the system's C++ compiler or else with Zig's."""

import os
import platform
import runpy
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

KERNELS = "whisperq/kernels"
_compiler = runpy.run_path(str(Path(__file__).parent / KERNELS / "compiler.py"))
_WANTED = os.environ.get("WHISPERQ_KERNELS") != "stock"


class KernelsHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return [_compiler["ZIG"]] if _WANTED and not _compiler["system_compiler"]() else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = TemporaryDirectory()
        if _WANTED:
            _compiler["compile_all"](Path(self.root, KERNELS) if version == "editable" else Path(self._scratch.name))
        if built := {str(file): f"{KERNELS}/{file.name}" for file in Path(self._scratch.name).glob("*.so")}:
            build_data["force_include"] |= built
            # They are loaded with ctypes, so one wheel suits every Python.
            tag = _compiler["platform_tag"](sysconfig.get_platform(), platform.machine())
            build_data |= {"pure_python": False, "tag": f"py3-none-{tag}"}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
