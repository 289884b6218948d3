"""A host whose driver shows a card, with each kind of torch that cannot use it."""

import pytest
import torch
from command_line import cli
from helpers import demo_rows

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.options import Placement
from whisperq.quantization.build import Quantizer
from whisperq.runtimes import Variant, place

BUILT = ["sm_75", "sm_80", "sm_90", "sm_100"]


@pytest.fixture
def host(card, monkeypatch):
    def install(cuda="13.0", driver="580.65.06", capability=(9, 0), built=BUILT):
        card("NVIDIA X", "{}.{}".format(*capability))
        monkeypatch.setenv("FAKE_DRIVER", driver)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        if cuda and driver >= "580":
            answers = {"is_available": True, "device_count": 2, "get_device_name": "NVIDIA X"}
            for name, answer in (answers | {"get_device_capability": capability, "get_arch_list": built}).items():
                monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    return install


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ({"cuda": None}, "build for CPUs. Install a CUDA build"),
        ({"driver": "535.104.05"}, "needs driver 580 or later, and this one is 535.104.05"),
        ({"capability": (7, 0)}, "Install a build of torch for sm70"),
        ({"capability": (12, 0)}, "Install a build of torch for sm120"),
    ],
)
def test_a_card_that_torch_cannot_use_is_passed_over_unless_the_job_times(host, small_model, tmp_path, kind, cause):
    host(**kind)
    done = cli("transcribe", small_model, demo_rows(1)[0][0], "--max-tokens", 2)
    assert done.stdout and done.stderr.count("Running on the CPU") == 1 and cause in done.stderr
    assert Quantizer(open_checkpoint(small_model), None).device == "cpu"
    for job in (
        lambda: whisperq.evaluate(small_model, data="demo", out=tmp_path / "out"),
        lambda: whisperq.compare(small_model, data="demo", out=tmp_path / "out"),
        lambda: whisperq.profile(small_model),
        lambda: whisperq.load(small_model, device="cuda"),
    ):
        with pytest.raises(whisperq.InputError, match=f"{cause}.*--device cpu"):
            job()


@pytest.mark.parametrize("kind", [{}, {"capability": (8, 9)}, {"capability": (12, 0), "built": ["compute_100"]}])
def test_a_card_that_torch_can_use_is_the_default(host, small_model, kind):
    host(**kind)
    base = open_checkpoint(small_model)
    placed = place(Variant(base), Placement(), timed=True)
    assert (placed.runtime, placed.device) == ("torch", "cuda")
    found = [Quantizer(base, None, asked_device=asked).device for asked in (None, "cuda:1", "cpu", "mps")]
    assert found == ["cuda", "cuda:1", "cpu", "cpu"]
