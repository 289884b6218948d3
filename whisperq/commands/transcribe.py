"""The jobs `load` and `transcribe`. With an export, they need only its five packages."""

from collections.abc import Sequence

from whisperq.audio.cautions import counting_warnings
from whisperq.decoding import Transcript
from whisperq.decoding.model import Model, or_raise
from whisperq.decoding.recording import Audio, recordings_in
from whisperq.decoding.techniques import Techniques
from whisperq.errors import check_positive
from whisperq.options import DecodingOptions, PathLike, Placement, takes_keywords
from whisperq.runtimes import Variant, find_model, open_model, place


@takes_keywords
def load(
    model: PathLike,
    runtime: str | None = None,
    *,
    base_model: PathLike | None = None,
    placement: Placement,
    techniques: Techniques,
    batch_size: int = 1,
) -> Model:
    """Loads a Hub id, a checkpoint folder or an export. `batch_size` is for vLLM: the windows to make room for."""
    variant = Variant(find_model(model, base_model), runtime or "", batch_size=batch_size, techniques=techniques)
    return open_stored(variant, placement)


@takes_keywords
def transcribe(
    model: PathLike,
    audio: Audio | Sequence[Audio],
    *,
    decoding: DecodingOptions,
    runtime: str | None = None,
    base_model: PathLike | None = None,
    placement: Placement,
    techniques: Techniques,
    batch_size: int | None = None,
) -> list[Transcript]:
    """Loads the model, and returns one transcript for each recording, in order."""
    check_positive(batch_size=batch_size)
    variant = Variant(find_model(model, base_model), runtime or "", batch_size=batch_size or 1, techniques=techniques)
    results = open_stored(variant, placement).transcribe_many(
        recordings_in(audio), batch_size=batch_size, **vars(decoding)
    )
    with counting_warnings():
        return list(map(or_raise, results))


def open_stored(variant: Variant, placement: Placement) -> Model:
    """With the language and the prompt that its folder stores as defaults. `place` fills in the techniques."""
    model = open_model(place(variant, placement))
    model.requests.stored = model.checkpoint.record.stored
    return model
