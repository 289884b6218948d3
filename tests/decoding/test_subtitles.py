import srt
import webvtt

from whisperq.decoding.subtitles import to_srt, to_vtt


def test_subtitles_keep_text_as_text():
    segments = [(0, 0, "a --> b\n\n2"), (0, 3725.5, "<b>R&D</b>")]
    cues = list(srt.parse(to_srt(segments)))
    assert [cue.content.replace("\u2060", "") for cue in cues] == ["a --> b 2", "<b>R&D</b>"]
    assert len(list(srt.sort_and_reindex(cues))) == 2 and cues[1].end.total_seconds() == 3725.5
    captions = webvtt.from_string(to_vtt(segments)).captions
    assert [caption.text for caption in captions] == ["a --&gt; b 2", "&lt;b&gt;R&amp;D&lt;/b&gt;"]
    assert captions[1].end == "01:02:05.500"
