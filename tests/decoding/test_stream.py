import re

import pytest
from helpers import ROOT, TINY, demo_audio, with_pauses

import whisperq


def test_segments_come_before_the_recording_is_done(monkeypatch):
    model, audio = whisperq.load(TINY), with_pauses(demo_audio(12))
    whole, calls, decode = model.transcribe(audio, timestamps=True), [], model.engine.decode
    monkeypatch.setattr(model.engine, "decode", lambda *given: calls.append(1) or decode(*given))
    stream = model.stream(audio, timestamps=True)
    assert not calls and next(iter(stream.languages().items())) == ("en", pytest.approx(1, abs=0.1))
    first = next(iter(stream))
    assert 0 < len(calls) < whole.windows and (first, *stream) == whole.segments
    assert -1 < first.avg_logprob < 0 <= first.no_speech_prob < 0.5
    assert stream.transcript().text == whole.text and whole.language_probability > 0.9


def test_every_type_of_the_reference_can_be_imported():
    code = re.findall(r"```python\n(.*?)```|`(\w+: [^`]*)`", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    named = set(re.findall(r"(?<![\w'\"])[A-Z][a-z]\w+", " ".join(map("".join, code))))
    pythons = {"Any", "Callable", "Iterable", "Iterator", "Literal", "Mapping", "Sequence", "Path", "Optional", "Union"}
    assert len(named) > 40 and named - {*whisperq.__all__, "None", "False", "True", *pythons} == set()
