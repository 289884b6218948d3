import json

import pytest
from command_line import cli, cli_process
from helpers import TURBO

import whisperq


def test_turbo_is_explained_offline():
    done = cli_process(
        "explain", TURBO, "--gpu", "h100", "--measured-ms", 99, "--format", "json", env={"HF_HUB_OFFLINE": "1"}
    )
    found = json.loads(done.stdout)
    plain, w8a8, w4a16, fp8 = found["schemes"][:4]
    assert found["estimate"] and (plain["encoder"]["bound"], plain["decoder"]["bound"]) == ("compute", "memory")
    # 2.31 TFLOP at 989 TFLOP/s, and 30 steps of 0.347 GB at 3,350 GB/s
    assert plain["floor_ms"] == pytest.approx(2.34 + 3.11, abs=0.02) and plain["max_saving_ms"] == 0
    assert w4a16["encoder"]["floor_ms"] == plain["encoder"]["floor_ms"] > w8a8["encoder"]["floor_ms"]
    assert fp8["max_saving_ms"] == w8a8["max_saving_ms"] == pytest.approx(plain["floor_ms"] - w8a8["floor_ms"])
    assert found["diagnosis"]["overhead_bound"] and 97 < found["diagnosis"]["untouchable_ms"] < 98


def test_this_machine_is_measured_and_the_text_says_estimate(small_model):
    done = cli("explain", small_model, "--measured-ms", 5000)
    assert done.stdout.startswith("ESTIMATE") and "measured here" in " ".join(done.stdout.split()), done.stderr


@pytest.mark.parametrize(("prices", "cheaper"), [("1.8,3.2", "H100 SXM"), ("1,4", "A100 80 GB SXM")])
def test_the_conclusion_names_the_scheme_the_batch_size_and_the_card(prices, cheaper):
    text = " ".join(cli("explain", "turbo", "--gpu", "a100,h100", "--price-per-hour", prices).stdout.split())
    a100, h100 = text.partition("A100 80 GB SXM: ")[2].split("H100 SXM: ")
    assert a100.startswith("At batch size 1, no scheme is likely to pay") and "32, w8a8 can pay" in a100
    assert "32, w8a8 or fp8 can pay" in h100 and f"the {cheaper} has the lowest cost" in h100
    assert "~12,000 hours of audio an hour" in h100  # 32 windows of 30 s in 81 ms


def test_a_ceiling_is_the_audio_over_the_floor():
    found = whisperq.explain("large-v3-turbo", "h100", price_per_hour=3, batch_size=1)
    clip, window = found.schemes[0], found.full_windows[0]
    assert found.model == TURBO and clip.max_rtfx == pytest.approx(10 / 5.45e-3, rel=0.01)
    assert window.max_rtfx == pytest.approx(30_000 / window.floor_ms) and window.floor_ms > 2 * clip.floor_ms
    assert window.min_cost == pytest.approx(3000 / window.max_rtfx)


def test_a_size_names_a_model_unless_a_folder_has_that_name(small_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert whisperq.load("tiny").checkpoint.name == "openai/whisper-tiny"
    with pytest.raises(whisperq.InputError, match="Did you mean 'large-v3-turbo'"):
        whisperq.load("large-v3-trubo")
    (tmp_path / "tiny").symlink_to(small_model)
    assert whisperq.load("tiny").checkpoint.shape.width == 128


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gpu": "h1000"}, "Did you mean 'h100'"),
        ({"gpu": "t4", "measured_ms": 1}, "under float's floor"),
        ({"gpu": "a100,h100", "price_per_hour": 2}, "one for each"),
        ({"gpu": "a100,A100"}, "each card once"),
        ({"gpu": "a100", "price_per_hour": float("nan")}, "price-per-hour must be"),
    ],
)
def test_a_question_with_no_answer_is_refused(options, message):
    with pytest.raises(whisperq.InputError, match=message):
        whisperq.explain(TURBO, **options)
