from command_line import cli, start
from helpers import babble, write_wav

from whisperq.checkpoint.output import staged_folder
from whisperq.system.staging import sole_writer


def test_a_second_run_on_one_folder_is_turned_away(small_model, tmp_path):
    with sole_writer(tmp_path / "report"), staged_folder(tmp_path / "export"):
        for arguments in (
            ["evaluate", "--data", "demo", "--out", "report"],
            ["export", "--to", "onnx", "--out", "export"],
        ):
            done = cli(*arguments, small_model, cwd=tmp_path)
            assert done.returncode == 2 and "Another whisperq run is writing" in done.stderr


def test_two_runs_share_a_new_cache(small_w8a8, tmp_path, monkeypatch):
    monkeypatch.setenv("WHISPERQ_CACHE", str(tmp_path / "cache"))
    runs = [start("transcribe", small_w8a8, write_wav(tmp_path / f"{at}.wav", babble(0))) for at in range(3)]
    assert len({run.communicate()[0] for run in runs}) == 1 and [run.returncode for run in runs] == [0] * 3
    assert len(list((tmp_path / "cache" / "onnx").glob("*/"))) == 1
