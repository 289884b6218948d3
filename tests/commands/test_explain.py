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


@pytest.mark.parametrize(
    ("options", "message"),
    [({"gpu": "h1000"}, "Did you mean 'h100'"), ({"gpu": "t4", "measured_ms": 1}, "under float's floor")],
)
def test_a_question_with_no_answer_is_refused(options, message):
    with pytest.raises(whisperq.InputError, match=message):
        whisperq.explain(TURBO, **options)
