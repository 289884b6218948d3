"""The jobs from end to end, with real worker processes."""

import json
import shutil

import numpy as np
import pytest
from command_line import cli
from helpers import (
    TINY,
    demo_audio,
    demo_rows,
    make_whisper,
    scores,
    wav_header,
    write_call,
    write_clips,
    write_table,
    write_wav,
)

import whisperq
from whisperq.evaluation.run import has_other_weights
from whisperq.runtimes import Variant, find_model


def test_a_model_against_itself_fails_the_gate(small_model, tmp_path):
    done = cli(
        "evaluate", small_model, small_model, "--data", "demo", "--limit", 2, "--out", tmp_path, "--require", "pays-off"
    )
    assert done.returncode == 3, done.stderr
    assert json.loads((tmp_path / "report.json").read_text())["variants"][1]["verdict"] == "no-gain"


@pytest.mark.slow
def test_untranscribed_calls_are_compared_in_the_same_windows(tiny_run, tmp_path):
    write_call(tmp_path / "calls" / "call.wav", demo_audio(8))
    report = whisperq.evaluate(TINY, tiny_run[0] / "w8a8", data=tmp_path / "calls", out=tmp_path / "out")
    windows = [sorted(line.clip for line in report.lines if line.variant == name) for name in ("float", "w8a8")]
    assert windows[0] == windows[1] and len(windows[0]) == 2
    assert (report.scoring.metric, report["float"].error_rate) == ("disagreement", 0)
    assert report["w8a8"].error_rate < 15


def test_text_on_silence_is_counted(tmp_path):
    path, text = demo_rows(1)[0]
    write_wav(tmp_path / "quiet.wav", np.zeros(32_000))
    write_table(tmp_path / "m.csv", ["file_name", "text"], [[path, text], ["quiet.wav", ""]])
    row = whisperq.evaluate(TINY, data=tmp_path / "m.csv", language="en", out=tmp_path / "out")["float"]
    assert row.failures.invented_on_silence == row.error_rate == 0  # as in `transcribe`, silence is skipped


def test_evaluating_on_the_calibration_audio_leaves_it_out(small_model, tmp_path):
    data = write_clips(tmp_path / "data", 3)
    tuned = whisperq.quantize(small_model, "w8a8", out=tmp_path / "q", calibration=data, samples=2).folder
    report = whisperq.evaluate(small_model, tuned, data=data, batch_size=3, out=tmp_path / "out")
    assert report.data.clips == 1 and "2 clip(s) are left out, since a model was calibrated on them." in report.notes


def test_evaluating_in_another_language_is_a_warning(small_model, small_w8a8, tmp_path):
    manifest = write_table(tmp_path / "m.csv", ["file_name", "text", "language"], [[demo_rows(1)[0][0], "ja", "de"]])
    report = whisperq.evaluate(small_model, small_w8a8, data=manifest, out=tmp_path / "out")
    assert any("calibrated in en, and evaluated in de" in note for note in report.notes)


def test_bad_audio_is_listed_first_and_can_be_skipped(small_model, small_w8a8, tmp_path):
    data = write_clips(tmp_path / "data", 6)
    (data / "0.wav").unlink()
    (data / "1.wav").write_bytes(b"")
    (data / "2.wav").write_bytes(b"RIFF and nothing of use")
    (data / "3.wav").write_bytes(wav_header(8000, tag=3, bits=32) + np.full(8000, np.nan, "<f4").tobytes())
    arguments = ["evaluate", small_model, small_w8a8, "--data", data, "--out", tmp_path / "out"]
    refused = cli(*arguments)
    assert refused.returncode == 2 and all(f"{at}.wav" in refused.stderr for at in range(4))
    assert "NaN" in refused.stderr and "--skip-bad" in refused.stderr and not (tmp_path / "out").exists()
    assert "4 recording(s) could not be used" in " ".join(cli(*arguments, "--skip-bad").stdout.split())
    assert json.loads((tmp_path / "out" / "report.json").read_text())["data"]["skipped"] == 4
    assert set(scores(tmp_path / "out")) == {(name, f"{at}.wav") for name in ("float", "w8a8") for at in (4, 5)}


def test_the_shortest_time_limit_still_gives_a_report(quantized, tmp_path):
    models, data = [quantized[name] for name in ("float", "fp8")], write_clips(tmp_path / "data", 12)
    options = {"until_decided": True, "time_limit": 0.001, "batch_size": [1, 2], "draft": quantized["w8a8"]}
    report = whisperq.evaluate(*models, data=data, out=tmp_path / "out", condition="phone", **options)
    assert report.stopped == "time" and 0 < report.data.clips < 12 and report.data.more
    assert {line.variant for line in report.lines} == {row.name for row in report.variants}


def test_a_candidate_from_other_weights_is_named(small_model, small_w8a8, tmp_path):
    other = make_whisper(tmp_path / "other", seed=1)
    foreign = shutil.copytree(small_w8a8, tmp_path / "foreign", ignore=shutil.ignore_patterns("whisperq.json"))
    for candidate in (small_w8a8, foreign):
        row = Variant(find_model(candidate))
        assert has_other_weights(row, Variant(find_model(other)))
        assert not has_other_weights(row, Variant(find_model(small_model)))
    report = whisperq.evaluate(other, small_w8a8, data="demo", limit=1, out=tmp_path / "out")
    assert "w8a8 was not made from the baseline" in (tmp_path / "out" / "report.md").read_text()
    assert report["w8a8"].other_weights
