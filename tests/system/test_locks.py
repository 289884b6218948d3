from command_line import cli, start
from helpers import babble, write_wav

from whisperq.checkpoint.output import staged_folder
from whisperq.system.staging import sole_writer, sole_writer_of


def test_a_second_run_on_one_folder_is_turned_away(small_model, tmp_path):
    with sole_writer(tmp_path / "report"), staged_folder(tmp_path / "export"):
        for arguments in (
            ["evaluate", "--data", "demo", "--out", "report"],
            ["export", "--to", "onnx", "--out", "export"],
        ):
            done = cli(*arguments, small_model, cwd=tmp_path)
            assert done.returncode == 2 and "Another whisperq run is writing" in done.stderr


def test_a_second_run_on_one_transcript_is_turned_away(small_model, tmp_path):
    audio = write_wav(tmp_path / "a.wav", babble(0))
    with sole_writer_of(tmp_path / "a.txt"):
        done = cli("transcribe", small_model, audio, "--out", "a.txt", "--overwrite", cwd=tmp_path)
    assert done.returncode == 2 and "Another whisperq run is writing a.txt" in done.stderr
    assert list(tmp_path.iterdir()) == [audio]


def test_two_runs_share_a_new_cache(small_w8a8, tmp_path, monkeypatch):
    monkeypatch.setenv("WHISPERQ_CACHE", str(tmp_path / "cache"))
    runs = [start("transcribe", small_w8a8, write_wav(tmp_path / f"{at}.wav", babble(0))) for at in range(3)]
    [(text, status)] = {(run.communicate()[0], run.returncode) for run in runs}
    assert text.strip() and status == 1  # a random model never ends its text
    assert len(list((tmp_path / "cache" / "onnx").glob("*/"))) == 1
