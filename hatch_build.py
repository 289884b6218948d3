"""Builds the CPU kernels into the wheel. Without a compiler the wheel is plain Python, and stock graphs run."""

import runpy
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

NATIVE = "whisperq/runtimes/onnx/native"


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = TemporaryDirectory()
        source = Path(self.root, NATIVE)
        folder = source if version == "editable" else Path(self._scratch.name)
        for path, error in runpy.run_path(str(source / "compiler.py"))["compile_all"](folder).items():
            self.app.display_warning(f"The {path} kernels were not built: {error}")
        if built := {str(file): f"{NATIVE}/{file.name}" for file in Path(self._scratch.name).iterdir()}:
            build_data["force_include"] |= built
            # They are loaded with ctypes, so one wheel suits every Python.
            system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data |= {"pure_python": False, "tag": f"py3-none-{system}"}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
