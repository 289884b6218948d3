"""Whether one Whisper can draft for another, and how their tokens correspond."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from whisperq.audio.waveform import Floats
from whisperq.checkpoint import Checkpoint
from whisperq.errors import InputError


@dataclass(frozen=True)
class Pairing:
    to_draft: NDArray[np.int64]  # the draft's id for each of the target's
    unknown: NDArray[np.int64]  # the target's ids that the draft lacks; they are fed as its end token
    identical: bool
    shares_encoder: bool

    @classmethod
    def of(cls, target: Checkpoint, draft: Checkpoint) -> "Pairing":
        ours, theirs = target.vocabulary, draft.vocabulary
        if bool(ours.languages) != bool(theirs.languages):
            kind, example = ("a multilingual", "tiny") if ours.languages else ("an English-only", "tiny.en")
            raise InputError(
                f"{draft.name} cannot draft for {target.name}: one is English-only, and the two number their tokens "
                f"differently. Use {kind} draft, such as openai/whisper-{example}."
            )
        names = [model.vocabulary.token_names(model.shape.vocabulary) for model in (target, draft)]
        if names[0][: ours.end] != names[1][: theirs.end]:
            raise InputError(
                f"{draft.name} cannot draft for {target.name}: their tokenizers have different text tokens. "
                "Use a draft with the same tokenizer, such as a quantized copy of the model."
            )
        ids = {name: index for index, name in enumerate(names[1])}
        found = np.array([ids.get(name, -1) for name in names[0]], np.int64)
        to_draft, unknown = np.where(found < 0, theirs.end, found), np.flatnonzero(found < 0)
        return cls(to_draft, unknown, identical=names[0] == names[1], shares_encoder=_same_encoder(target, draft))

    def in_target_order(self, logits: Floats) -> Floats:
        if self.identical:
            return logits
        logits = logits[self.to_draft]
        logits[self.unknown] = -np.inf
        return logits


def _same_encoder(target: Checkpoint, draft: Checkpoint) -> bool:
    """A wrong answer would cost acceptance, and could not change the text."""
    shapes = target.shape, draft.shape
    sizes = {(each.mels, each.width, each.encoder_layers, each.encoder_heads, each.encoder_ffn) for each in shapes}
    # The tolerance is bfloat16's rounding.
    return len(sizes) == 1 and bool(np.allclose(target.encoder_sample, draft.encoder_sample, rtol=2**-7, atol=1e-6))
