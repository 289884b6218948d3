"""From a model's name to its files, and from a placed variant to a model that transcribes."""

from whisperq.checkpoint import Checkpoint, open_checkpoint
from whisperq.decoding import GreedyEngine, Model
from whisperq.options import PathLike
from whisperq.runtimes.bundles import Converter
from whisperq.runtimes.table import RUNTIMES, runtime_of, those_that
from whisperq.runtimes.variant import Variant


def find_model(model: PathLike, base_model: PathLike | None = None) -> Checkpoint:
    """Also takes the files that other programs wrote for one of the runtimes."""
    return open_checkpoint(model, base_model, [runtime.adopt for runtime in RUNTIMES.values()])


def open_model(variant: Variant, bare_clips: bool = False) -> Model:
    runtime = runtime_of(variant)
    engine = runtime.open(variant)
    for technique in variant.techniques if runtime.steps else ():
        assert isinstance(engine, GreedyEngine)
        engine = technique.apply(engine, variant)
    refusals, kind = {}, variant.device.partition(":")[0]
    able = those_that(lambda other: other.steps and kind in other.devices)  # our own loop has both
    if not runtime.timestamps:
        refusals["timestamps"] = f"The {runtime.name} runtime has no timestamp rules. Use --runtime {able}."
    if not runtime.timeout:
        refusals["timeout"] = f"The {runtime.name} runtime has no time limit. Drop --timeout, or use --runtime {able}."
    return Model(engine, variant.checkpoint, bare_clips, refusals)


def served_files(variant: Variant) -> Checkpoint:
    """The checkpoint or, where the runtime has a format of its own, the bundle that is made of it."""
    runtime = runtime_of(variant)
    return open_checkpoint(runtime.bundle(variant.checkpoint)) if isinstance(runtime, Converter) else variant.checkpoint
