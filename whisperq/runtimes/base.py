"""The Runtime protocol. Refusals, defaults, reports and the manual's table all derive from what a runtime declares.

The table imports every runtime, so one imports its own libraries only inside its methods.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from whisperq.checkpoint import ENCODER_POSITIONS, FLOAT, Checkpoint, Scheme, Shape
from whisperq.decoding import Engine
from whisperq.options import PathLike
from whisperq.runtimes.variant import Variant
from whisperq.system.machine import package_versions

DOWNLOAD = "from huggingface_hub import snapshot_download"
READ_WAV = """\
with wave.open("speech.wav") as file:  # 16 kHz, mono, 16-bit, and at most 30 s
    audio = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768"""


@dataclass(frozen=True)
class Usage:
    lead: str  # Markdown
    code: str = ""
    language: str = "python"
    library: str | None = None  # as the Hub names it
    tags: tuple[str, ...] = ()


def hub_arguments(repo_id: str, revision: str | None) -> str:
    """As Python source. Neither can hold a quote."""
    return f'"{repo_id}"' + (f', revision="{revision}"' if revision else "")


class Runtime(Protocol):
    name: str
    devices: tuple[str, ...] = ("cpu",)
    default_on: tuple[str, ...] = ()  # where several are installed, the last in the table wins
    packages: tuple[str, ...] = ()  # whose versions a report names
    extra_module: str | None = None  # installed by whisperq's extra of the runtime's name
    takes_python: bool = False  # it can live in the environment of --runtime-python
    weights: str = "any"  # what `holds` accepts, in words
    load_time_schemes: tuple[str, ...] = ()  # that it can round a float model to as it loads
    steps: bool = False  # it opens a GreedyEngine that takes every technique, and shows its logits
    skips_zeros: bool = False  # of a pruned encoder
    fastest_schemes: tuple[str, ...] = ("w8a8", "fp8", "w4a16")  # as expected before anything is timed
    own_techniques: tuple[str, ...] = ()  # that it has by other means
    timestamps: bool = True
    timeout: bool = True
    word_times: bool = False  # by other means than steps
    sampling: bool = False  # at a temperature, by other means than steps
    guards_loops: bool = True  # the repetition guard cuts its text
    own_format: bool = False  # a model is converted for it, which is long work, and its size is that of the result
    rounds: int = 5  # of an evaluation; each starts a new process
    fixed_bytes: float = 1e9  # of memory: its libraries, contexts and graphs
    encodes_together: bool = True  # the encoder takes a whole batch at once
    note: str = ""  # for a report that has one of its rows

    @abstractmethod
    def open(self, variant: Variant, borrows: bool = False) -> Engine:
        """`borrows` is for a runtime with steps: the model is a draft that gets its target's encoder output."""

    def prepare(self, variant: Variant) -> bool:
        """Does the slow work that processes can share, and says whether the kernels are real."""
        return True

    def check(self, variant: Variant) -> None:
        """Quick refusals that the declarations do not cover."""
        return

    def check_schemes(self, schemes: Mapping[str, Scheme], device: str) -> None:
        """Refuses a scheme that it holds, but not on this device."""
        return

    def holds(self, schemes: Mapping[str, Scheme], shape: Shape) -> bool:
        """Whether it takes layers with these schemes, with no second rounding."""
        return True

    def obstacle(self, checkpoint: Checkpoint) -> str | None:
        """What else keeps it from holding this checkpoint."""
        return None

    def recipe_warning(self, quantization_config: dict[str, Any], shape: Shape) -> str | None:
        """Ends the sentence "The recipe ...", for one whose checkpoint it would misread."""
        return None

    def adopt(self, model: PathLike, path: Path, base_model: PathLike | None) -> Path | None:
        """A bundle made of `path`, if that is a model that another program wrote for this runtime."""
        return None

    def enter_worker(self) -> None:
        """In a process that will do nothing but run one variant."""
        return

    def title(self, deviations: Sequence[str]) -> str:
        """What a report says that a row ran on."""
        return self.name

    def environment_like(self, deviations: Sequence[str]) -> dict[str, str]:
        """Variables that make another machine compute as this one did."""
        return {}

    def usage(self, checkpoint: Checkpoint, repo_id: str, revision: str | None) -> Usage | None:
        """For a model card: how to run the published files without whisperq."""
        return None

    def serve_command(self, variant: Variant) -> str | None:
        """A POSIX shell's command that serves the variant with the settings that were timed."""
        return None

    def published_command(self, command: str, repo_id: str, revision: str | None) -> str | None:
        """For a model card: a stored `serve_command`, with the Hub's copy for its model and nothing of this machine."""
        return None

    def versions(self, variant: Variant) -> dict[str, str]:
        return package_versions(*self.packages)

    def supports(self, technique: str) -> bool:
        """Voice detection acts on the recording, so any engine will do."""
        return self.steps or technique in ("vad", *self.own_techniques)

    def is_installed(self) -> bool:
        return self.extra_module is None or find_spec(self.extra_module) is not None

    def cache_bytes(self, variant: Variant, shape: Shape, width: int) -> int:
        """At the peak. A loop on the host holds each window's keys and values while it joins them into a batch's."""
        return (1 if variant.on_gpu and self.steps else 2) * shape.cache_bytes(variant.batch_size, width, variant.beams)

    def memory_needed(self, variant: Variant) -> int:
        """A rough figure, used only to decide which variants can be loaded together."""
        total, width = self.fixed_bytes, 4 if variant.device == "cpu" else 2
        encoded = variant.batch_size if self.encodes_together else 1
        for model in () if variant.opaque else (variant.checkpoint, *variant.drafts):
            total += model.shape.float16_bytes * width / 2 if model.scheme == FLOAT else 1.5 * model.size_bytes
            total += 4 * encoded * ENCODER_POSITIONS * model.shape.encoder_ffn * width  # four of the widest activation
            total += self.cache_bytes(variant, model.shape, width)
        return int(total)
