import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import babble, write_clips, write_table, write_wav

from whisperq import InputError
from whisperq.data.selection import selecting
from whisperq.options import DataOptions


def values(source, *by, **options):
    with selecting(DataOptions(**options), by) as select:
        return [clip.columns for clip in select.evaluation(source, None).clips]


@pytest.fixture
def wavs(tmp_path):
    return [write_wav(tmp_path / f"{at}.wav", babble(at)) for at in range(3)]


def test_only_the_asked_columns_are_kept_under_the_names_as_typed(tmp_path, wavs):
    rows = [["0.wav", " sales ", "x", "a", "EN-us"], ["1.wav", "", "y", "b", "en"], ["2.wav"]]
    write_table(tmp_path / "metadata.csv", ["file_name", "Call Queue", "other", "client_id", "language"], rows)
    assert values(tmp_path, "call_queue", "Speaker", "language") == [
        {"call_queue": "sales", "Speaker": "a", "language": "en"},
        {"call_queue": "", "Speaker": "b", "language": "en"},
        {"call_queue": "", "Speaker": "", "language": ""},
    ]


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "stream"])
def test_numbers_booleans_and_gaps_become_text(tmp_path, wavs, kind):
    rows = [{"tier": 3.0, "vip": True}, {"tier": 2.5, "vip": False}, {}]
    if kind == "jsonl":
        source = tmp_path / "m.jsonl"
        source.write_text("\n".join(json.dumps({"audio": f"{at}.wav"} | row) for at, row in enumerate(rows)))
    else:
        (folder := tmp_path / "set").mkdir()
        table = pa.Table.from_pylist([{"audio": wav.read_bytes()} | row for wav, row in zip(wavs, rows, strict=True)])
        pq.write_table(table, folder / "test.parquet")
        source = f"hf:{folder}" if kind == "stream" else folder
    assert [tuple(row.values()) for row in values(source, "tier", "VIP")] == [("3", "true"), ("2.5", "false"), ("", "")]
    with pytest.raises(InputError, match=r"'teir' is not a column.*Did you mean 'tier'\?.*audio, tier, vip"):
        values(source, "teir")


def test_a_missing_column_is_refused_before_any_audio_is_read(tmp_path):
    write_table(tmp_path / "metadata.csv", ["file_name", "text", "queue"], [["gone.wav", "x", "a"]])
    with pytest.raises(InputError, match="--by 'speaker' is not a column"):
        values(tmp_path, "speaker")


def test_the_calibration_data_needs_no_column_and_lends_none(tmp_path):
    with selecting(by=["speaker"]) as select:
        _, scored = select.both(write_clips(tmp_path, 2), 1, "demo", 3)
        assert {clip.columns["speaker"] for clip in scored.clips} == {"john", "cori", "ljspeech"}
        with pytest.raises(InputError, match="not a column"):
            select.both("demo", 1, tmp_path, None)


def test_windows_inherit_values_that_come_from_no_table(tmp_path):
    write_wav(tmp_path / "a.wav", babble(0, 35))
    (tmp_path / "wav.scp").write_text("call a.wav\n")
    (tmp_path / "utt2spk").write_text("call ann\n")
    assert values(tmp_path, "speaker", "language", language="DE") == [{"speaker": "ann", "language": "de"}] * 2
