"""The `serve` command."""

from typing import Any

import whisperq
from whisperq.cli import options as o
from whisperq.options import DecodingOptions, Placement
from whisperq.serving.options import ServingOptions
from whisperq.techniques.table import TECHNIQUES


@o.flags(ServingOptions, DecodingOptions, Placement, *TECHNIQUES)
def serve(model: o.Model, base_model: o.BaseModel = None, runtime: o.Runtime = None, **options: Any) -> None:
    """Serve OpenAI's audio API over HTTP. WHISPERQ_API_KEY turns on a key."""
    whisperq.serve(model, runtime=runtime, base_model=base_model, **options)
