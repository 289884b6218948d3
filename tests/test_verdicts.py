import pytest
from made_up import TEXT, baseline, judged, variant, wrong

from whisperq.evaluation.report import Failures
from whisperq.reporting.markdown import render_markdown
from whisperq.reporting.terminal import render_terminal


def errors_every(step, count=1):
    return lambda index: {"text": wrong(count)} if index % step == 0 else {}


@pytest.mark.parametrize(
    ("candidate", "verdict"),
    [
        (variant("q", encoder=150), "pays-off"),
        (variant("q", encoder=150, change=errors_every(1)), "hurts-accuracy"),
        (variant("q", encoder=400, change=errors_every(1)), "hurts-accuracy"),
        (variant("q", encoder=400), "slower"),
        (variant("q"), "smaller-only"),
        (variant("q", size_bytes=95_000_000), "no-gain"),  # half the float32 file, but not under float16
        (variant("q", encoder=150, change=errors_every(12)), "inconclusive"),
        (variant("q", scheme="fp8", kernels="emulated"), "inconclusive"),
    ],
)
def test_verdicts(candidate, verdict):
    report = judged(baseline(), candidate)
    assert report["q"].verdict == verdict
    assert report.choices[0].variant == ("q" if verdict == "pays-off" else "float")
    assert report.pays_off == (verdict == "pays-off")


def test_a_model_against_itself_never_pays_off_whatever_the_clock_says():
    twin = variant("twin", encoder=100, scheme="float", weights_digest="float")
    assert judged(baseline(), twin)["twin"].verdict == "no-gain"


@pytest.mark.parametrize(("clips", "accuracy"), [(29, "unknown"), (49, "unknown"), (50, "holds")])
def test_accuracy_needs_30_clips_and_1000_words(clips, accuracy):
    assert judged(baseline(), variant("q", encoder=150), clips=clips)["q"].accuracy == accuracy


def test_the_budget_grows_with_the_baselines_error_and_can_be_set():
    noisy = baseline(change=errors_every(1, 4))
    assert judged(baseline()).scoring.budget == 0.5
    assert judged(noisy).scoring.budget == pytest.approx(2)
    assert judged(noisy, max_wer_increase=0).scoring.budget == 0


def test_the_reason_says_where_the_time_went():
    reason = judged(baseline(), variant("q", decoder=50, scheme="w4a16"))["q"].reason
    assert "The encoder is 75% of float's time, and W4A16 did not speed it up" in reason
    assert "the decoder is 25%, and W4A16 made it 2.0x as fast" in reason
    assert "40% smaller than float16" in reason


def test_an_inconclusive_row_says_what_would_settle_it():
    report = judged(baseline(), variant("q", encoder=150, change=errors_every(12)))
    assert "clips would show that it holds" in report["q"].reason
    assert report.recommendation.startswith("Keep float") and report.choices[0].runner_up == "q"


def test_an_emulated_row_claims_no_speed():
    row = judged(baseline(), variant("q", scheme="fp8", kernels="emulated"))["q"]
    assert (row.speedup, row.speedup_ci, row.total_speedup, row.latency_ms, row.rtfx) == (None,) * 5
    assert row.error_rate == 0 and "H100" in row.reason


def test_a_gain_from_folding_is_not_credited_to_quantization():
    folded = baseline("float+fold16", encoder=100, fold=16, baseline="float", change=errors_every(100))
    quantized = variant("q+fold16", encoder=100, fold=16, baseline="float+fold16", change=errors_every(100))
    report = judged(baseline(), folded, quantized)
    row = report["q+fold16"]
    assert (row.speedup, row.total_speedup) == pytest.approx((1, 2), abs=0.02)
    assert row.fold_speedup * row.quantization_speedup == pytest.approx(row.total_speedup)
    assert row.error_delta == pytest.approx(0.05)  # against plain float, not against folded float
    assert row.verdict == "smaller-only" and not report.pays_off
    assert "Use float+fold16" in report.recommendation and "not from quantization" in report.recommendation


@pytest.mark.parametrize(
    ("change", "accuracy"),
    [
        (errors_every(10), "holds"),
        (errors_every(1, 5), "unknown"),
        (lambda index: {"text": ""} if index % 5 == 0 else {}, "hurts"),
        (lambda index: {"text": TEXT * 3, "stop_reason": "repetition_guard"} if index % 5 == 0 else {}, "hurts"),
    ],
)
def test_without_transcripts_only_runaways_and_empty_outputs_hurt(change, accuracy):
    report = judged(baseline(), variant("q", encoder=150, change=change), reference=None)
    assert (report["q"].metric, report["q"].accuracy) == ("disagreement", accuracy)
    assert "WER %" not in render_terminal(report) and "Clips worth transcribing" in render_markdown([report])


def test_what_an_average_hides_is_counted_and_the_worst_clip_comes_first():
    troubles = {
        1: {"text": ""},
        2: {"text": " ".join([TEXT] * 4), "stop_reason": "repetition_guard"},
        3: {"text": "это совсем другой язык"},
        4: {"text": "Thanks for watching."},
    }
    quiet = baseline(change=lambda index: {"text": ""} if index == 4 else {})
    candidate = variant("q", change=lambda index: troubles.get(index, {}))
    report = judged(quiet, candidate, reference=lambda index: "" if index == 4 else TEXT)
    assert report["float"].failures == Failures(0, 0, 0, 0)
    assert report["q"].failures == Failures(empty=1, runaway=1, changed_language=1, invented_on_silence=1)
    assert report["q"].error_rate == pytest.approx(100 * (20 + 60 + 20 + 3) / (99 * 20))
    assert [clip.clip for clip in report["q"].worst_clips] == ["002.wav", "001.wav", "003.wav", "004.wav"]


def test_a_translation_into_english_is_a_changed_language():
    german = "Das Wasser wird nach jeder Runde abgelassen"
    first = baseline(change=lambda index: {"text": german})
    second = variant("q", change=lambda index: {"text": german if index else "The water and the sand are drained"})
    assert judged(first, second, reference=german, language="de")["q"].failures.changed_language == 1


def test_chinese_is_scored_by_character():
    row = judged(baseline(change=lambda index: {"text": "你好世"}), reference="你好世界", language="zh")["float"]
    assert (row.metric, row.error_rate) == ("cer", 25)


def test_references_with_no_words_give_no_error_rate():
    report = judged(baseline(), variant("q", encoder=150), reference="")
    assert (report["q"].error_rate, report["q"].accuracy) == (None, "unknown")
    assert "too little text" in render_terminal(report)


def test_users_text_stays_text_in_markdown():
    hostile = "<script>x</script> | ![a](http://b)\n# c"
    report = judged(baseline(), variant("q|`r`", change=lambda index: {"text": hostile}))
    page = render_markdown([report])
    assert "<script>" not in page and "![a]" not in page and "\n# c" not in page
    assert "| q\\|\\`r\\` |" in page
