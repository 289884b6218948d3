from dataclasses import replace

import pytest
from made_up import TEXT, baseline, judged, lead, variant, wrong

from whisperq.reporting.notes import kernel_notes, notes_for
from whisperq.reporting.reasons import explain
from whisperq.runtimes.onnx.deviations import BFLOAT
from whisperq.scoring.rows import Failures


@pytest.mark.parametrize(("floor", "bound"), [(20, True), (200, False)])
def test_a_report_says_when_overhead_is_the_cause(floor, bound):
    report = judged(baseline(estimated_floor_ms=floor), variant("w8a8", estimated_floor_ms=floor / 2))
    assert f"floor from {floor:.1f} to {floor / 2:.1f} ms" in explain(report["w8a8"], report)
    assert ("the rest is overhead" in explain(report["w8a8"], report)) == bound
    assert any(note.startswith("Bound by overhead") for note in notes_for(report)) == bound


def test_a_floor_that_a_row_beats_is_not_printed():
    report = judged(baseline(estimated_floor_ms=5000), variant("w8a8", estimated_floor_ms=10))
    assert [row.estimated_floor_ms for row in report.variants] == [None, None]
    assert not any("floor" in explain(row, report) for row in report.variants)


def test_slices_show_what_the_average_hides():
    def clip(index):
        return {"given_language": "de" if index < 10 else "en", "seconds": 3.0 if index % 2 else 25.0}

    row = judged(
        baseline(change=clip), variant("q", change=lambda index: clip(index) | {"text": wrong(4 * (index < 10))})
    )["q"]
    assert row.error_delta == 2
    assert [(part.value, part.clips, part.error_delta) for part in row.slices] == [("de", 10, 20), ("en", 90, 0)]
    assert [(part.name, round(part.rtfx * 0.4)) for part in row.by_length] == [("up to 5 s", 3), ("20 to 30 s", 25)]


def test_the_reason_says_where_the_time_went():
    report = judged(baseline(), variant("q", decoder=50, scheme="w4a16"))
    reason = explain(report["q"], report)
    assert "The encoder is 75% of float's time, and W4A16 did not speed it up" in reason
    assert "the decoder is 25%, and W4A16 made it 2.0x as fast" in reason


def test_an_emulated_row_claims_no_speed():
    row = (report := judged(baseline(), variant("q", scheme="fp8", kernels="emulated")))["q"]
    assert (row.speedup, row.speedup_ci, row.total_speedup, row.latency_ms, row.rtfx) == (None,) * 5
    assert row.error_rate == 0 and "H100" in explain(row, report)


def test_what_an_average_hides_is_counted_and_the_worst_clip_comes_first():
    troubles = {
        1: {"text": ""},
        2: {"text": " ".join([TEXT] * 4), "stop_reason": "repetition_guard"},
        3: {"text": "это совсем другой язык"},
        4: {"text": "Thanks for watching."},
        5: {"retried_windows": 1},
    }
    quiet = baseline(change=lambda index: {"text": ""} if index == 4 else {})
    candidate = variant("q", change=lambda index: troubles.get(index, {}))
    report = judged(quiet, candidate, reference=lambda index: "" if index == 4 else TEXT)
    assert report["float"].failures == Failures(0, 0, 0, 0)
    assert report["q"].failures == Failures(empty=1, runaway=1, changed_language=1, invented_on_silence=1, retried=1)
    assert report["q"].error_rate == pytest.approx(100 * (20 + 60 + 20 + 3) / (99 * 20))
    assert [clip.clip for clip in report["q"].worst_clips] == ["002.wav", "001.wav", "003.wav", "004.wav"]


def test_a_translation_into_english_is_a_changed_language():
    german = "Das Wasser wird nach jeder Runde abgelassen"
    first = baseline(change=lambda index: {"text": german})
    second = variant("q", change=lambda index: {"text": german if index else "The water and the sand are drained"})
    assert judged(first, second, reference=german, language="de")["q"].failures.changed_language == 1


def test_chinese_is_scored_by_character():
    report = judged(baseline(change=lambda index: {"text": "你好世"}), reference="你好世界", language="zh")
    assert (report.scoring.metric, report["float"].error_rate, report["float"].standard_error_rate) == ("cer", 25, 25)


def test_references_with_no_words_give_no_error_rate():
    report = judged(baseline(), variant("q", encoder=150), reference="[no speech]")
    assert (report["q"].error_rate, report["q"].accuracy) == (None, "unknown")
    assert lead(report).startswith("Keep float")


def test_a_report_says_when_float_leaves_the_cpus_bfloat16_unused():
    rows = judged(baseline(), variant("q", encoder=100)).variants
    [note] = kernel_notes(rows, {"cpu_features": ["avx2", "avx512_bf16"]})
    assert "bfloat16" in note and not kernel_notes(rows, {"cpu_features": ["avx2"]})
    assert not kernel_notes(rows[:1], {"cpu_features": ["avx512_bf16"]})
    assert not kernel_notes([replace(rows[0], deviations=(BFLOAT,)), rows[1]], {"cpu_features": ["avx512_bf16"]})
