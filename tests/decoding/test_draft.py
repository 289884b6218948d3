import json
from dataclasses import replace

import pytest
from command_line import cli
from helpers import TINY, babble, demo_audio, make_whisper, slow, with_pauses
from made_up import baseline, judged

import whisperq
from whisperq.decoding.transcript import Drafting
from whisperq.scoring.timing import speculation


def test_a_quantized_copy_drafts_from_the_targets_encoder(small_model, small_w8a8, tmp_path):
    export = whisperq.export(small_w8a8, out=tmp_path / "bundle").folder
    drafted = whisperq.load(small_model, draft=export)
    assert drafted.engine.pairing.shares_encoder
    assert drafted.transcribe(babble(0)).tokens == whisperq.load(small_model).transcribe(babble(0)).tokens


def test_real_mismatches_are_refused(small_model, tmp_path):
    with pytest.raises(whisperq.InputError, match="one is English-only"):
        whisperq.load(small_model, draft=make_whisper(tmp_path, languages=()))
    with pytest.raises(whisperq.InputError, match="different text tokens"):
        whisperq.load(small_model, draft=TINY)
    with pytest.raises(whisperq.InputError, match="vllm runtime takes no draft"):
        whisperq.load(small_model, "vllm", draft=small_model)


@pytest.mark.parametrize("runtime", ["onnx", slow("transformers")])
def test_a_long_recording_keeps_its_text_and_times(tiny_run, runtime):
    audio = with_pauses(demo_audio(7))
    plain, drafted = (whisperq.load(TINY, runtime, draft=draft) for draft in (None, tiny_run[0] / "w4a16"))
    wanted, found = plain.transcribe(audio), drafted.transcribe(audio)
    assert (found.tokens, found.segments) == (wanted.tokens, wanted.segments)
    assert found.windows > 1 and found.drafting.accepted > 0


def test_only_a_difference_that_starts_at_a_near_tie_is_excused():
    plain = [replace(line, choices=(1, 2, 3)) for line in judged(baseline(), clips=4).lines]
    outcomes = [((1, 2, 3), (0,)), ((1, 9, 9), (1,)), ((1, 9, 9), (2,)), ((1, 2), ())]
    drafted = [
        replace(line, choices=choices, drafting=Drafting(4, 1, 2, 3, ties))
        for line, (choices, ties) in zip(plain, outcomes, strict=True)
    ]
    found = speculation(plain, drafted, seed=0)
    assert (found.differing_clips, found.near_ties, found.acceptance_rate, found.tokens_per_call) == (3, 1, 25, 1.5)


def test_evaluate_gives_a_draft_rows_of_its_own(small_model, small_w8a8, tmp_path):
    done = cli(
        "evaluate", small_model, small_w8a8, "--draft", small_w8a8, "--data", "demo", "--limit", 1, "--out", tmp_path
    )
    assert done.returncode == 0, done.stderr
    rows = {row["name"]: row for row in json.loads((tmp_path / "report.json").read_text())["variants"]}
    held_against = {name: (row["baseline"], row["undrafted"]) for name, row in rows.items()}
    assert held_against == {
        "float": (None, None),
        "w8a8": ("float", None),
        "float+draft": ("float", "float"),
        "w8a8+draft": ("float+draft", "w8a8"),
    }
    both = rows["w8a8+draft"]
    assert rows["float+draft"]["speedup"] * both["speedup"] == pytest.approx(both["total_speedup"])
    assert (
        rows["float+draft"]["speculation"]["differing_clips"] == 0
        and "tokens a call" in (tmp_path / "report.md").read_text()
    )
    card = whisperq.publish(small_w8a8, "team/model", report=tmp_path, dry_run=True, out=tmp_path / "card.md").card
    assert "w8a8+draft" in card and str(small_w8a8) not in card
