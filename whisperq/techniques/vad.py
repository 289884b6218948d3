"""`--vad`: only what Silero's model takes for speech is transcribed."""

from dataclasses import dataclass

from whisperq.audio.silero import Silero
from whisperq.decoding import Model
from whisperq.options import option
from whisperq.techniques.base import ReportedTechnique


@dataclass(frozen=True)
class Vad(ReportedTechnique):
    name = "vad"
    off = False
    noun = "voice detection"
    lacking = "takes no voice detection from whisperq"
    on_a_card = "voice detection"
    lossy = True
    on_top = True
    needs_steps = False

    vad: bool | None = option(None, "", "Find the speech with Silero's model, and skip ring tones, knocks and noise.")

    @property
    def setting(self) -> bool | None:
        return True if self.vad else None

    def attach(self, model: Model) -> None:
        model.detector = Silero()
