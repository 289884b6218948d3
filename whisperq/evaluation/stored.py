"""Stored settings in an evaluation. A language or a prompt is given to every row or to none, or it would be credited
to quantization. Stored techniques need nothing here: they are placed like any others, and so are in the rows' names.
"""

import os
from collections.abc import Iterable
from dataclasses import replace

from whisperq.checkpoint.record import Settings
from whisperq.evaluation.loads import Workload
from whisperq.options import DataOptions, TrafficOptions
from whisperq.runtimes import Variant
from whisperq.system.progress import log

KERNEL_VARIABLES = ("WHISPERQ_ACTIVATION_BITS", "WHISPERQ_BFLOAT16", "WHISPERQ_KERNELS")


def adopt_stored(
    models: Iterable[Variant], reading: DataOptions, traffic: TrafficOptions
) -> tuple[DataOptions, TrafficOptions]:
    """What the models store and agree on stands in for the options that the user left out."""
    stored = [model.checkpoint.record.stored for model in models if not model.opaque]
    prompts = {each.prompt for each in stored if each.prompt}
    if traffic.prompt is None and len(prompts) == 1:
        traffic = replace(traffic, prompt=prompts.pop())
        log.info("Every row is given the stored prompt. For none, pass --prompt ''.")
    spoken = {(each.language, tuple(each.languages or ())) for each in stored if each.language or each.languages}
    if reading.language is None and traffic.languages is None and len(spoken) == 1:
        language, among = spoken.pop()
        reading, traffic = replace(reading, language=language), replace(traffic, languages=among or None)
        names = language or ", ".join(among)
        log.info("Audio that names no language is taken as %s, as stored. To detect it, pass --languages ''.", names)
    return reading, traffic


def settings_of(workload: Workload) -> Settings:
    """What comes nearest to the way the clips were decoded, for audio that comes with no language."""
    given = {clip.language for clip in workload.data.clips}
    named = [*workload.languages, *sorted(filter(None, given))] if workload.languages or None not in given else []
    named = list(dict.fromkeys(named))
    return Settings(
        language=None if named[1:] else next(iter(named), None),
        languages=named if named[1:] else None,
        prompt=workload.prompt,
        environment={name: value for name in KERNEL_VARIABLES if (value := os.environ.get(name))},
    )
