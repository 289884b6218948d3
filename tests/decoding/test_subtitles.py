import srt
import webvtt

from whisperq.decoding.subtitles import readable, to_srt, to_vtt


def test_subtitles_keep_text_as_text():
    segments = [(0, 0, "a --> b\n\n2"), (0, 3725.5, "<b>R&D</b>")]
    cues = list(srt.parse(to_srt(segments)))
    assert [cue.content.replace("\u2060", "") for cue in cues] == ["a --> b 2", "<b>R&D</b>"]
    assert len(list(srt.sort_and_reindex(cues))) == 2 and cues[1].end.total_seconds() == 3725.5
    captions = webvtt.from_string(to_vtt(segments)).captions
    assert [caption.text for caption in captions] == ["a --&gt; b 2", "&lt;b&gt;R&amp;D&lt;/b&gt;"]
    assert captions[1].end == "01:02:05.500"


def evenly(words, seconds=0.3, start=0.0):
    return [(start + at * seconds, start + (at + 1) * seconds, word) for at, word in enumerate(words)]


def spaced(text):
    return [f" {word}" for word in text.split()]


def lines_of(words):
    return [lines for _, _, *lines in readable([words])]


def test_cues_are_short_and_keep_every_word():
    for words, seconds, columns in (
        (spaced("a rather long word " * 30), 0.2, 42),
        ("字" * 200, 0.1, 21),
        ("字" * 30, 1, 7),
    ):
        cues = readable([evenly(words, seconds)])
        assert all(end - start <= 7 and len(lines) <= 2 for start, end, *lines in cues)
        assert columns / 2 < max(len(line) for cue in cues for line in cue[2:]) <= columns
        assert "".join(line for cue in cues for line in cue[2:]).replace(" ", "") == "".join(words).replace(" ", "")


def test_a_line_breaks_after_a_sentence_but_not_after_a_title():
    assert lines_of(evenly(spaced("It was late. Nobody had found anything of note"))) == [
        ["It was late.", "Nobody had found anything of note"]
    ]
    assert lines_of(evenly(spaced("But then Mr. Fisher found nothing of any note"))) == [
        ["But then Mr. Fisher", "found nothing of any note"]
    ]


def test_no_text_stays_through_a_pause():
    assert lines_of(evenly(spaced("Yes and")) + evenly(spaced("no"), start=3)) == [["Yes and"], ["no"]]
