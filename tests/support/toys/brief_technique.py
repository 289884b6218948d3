"""A toy technique: it stops each window after a few tokens."""

from dataclasses import dataclass, replace

from whisperq.options import option
from whisperq.techniques.base import ReportedTechnique


@dataclass(frozen=True)
class Brief(ReportedTechnique):
    name = "brief"
    noun = "brevity"
    lacking = "cannot be brief"
    on_a_card = "cut to {} tokens"
    lossy = True

    brief: int | None = option(None, "N", "Stop after N tokens.")

    def apply(self, engine, variant):
        decode = engine.decode
        engine.decode = lambda windows, options, watch: decode(windows, replace(options, max_tokens=self.brief), watch)
        return engine
