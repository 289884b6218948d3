import json
import shutil
from collections import Counter

import pytest
from helpers import DEMO, babble, demo_audio, demo_rows, write_call, write_table, write_wav

from whisperq import InputError
from whisperq.audio.decode import load_audio
from whisperq.data.selection import selecting
from whisperq.options import DataOptions
from whisperq.scoring.error_counts import units


@pytest.fixture
def select():
    with selecting() as selector:
        yield selector


def audiofolder(folder, count=12, speakers=4, first=0):
    rows = []
    for index in range(count):
        write_wav(folder / f"{index}.wav", babble(first + index))
        rows.append([f"{index}.wav", f"text {index}", f"s{index * speakers // count}", "en"])
    write_table(folder / "metadata.csv", ["file_name", "transcription", "speaker", "language"], rows)
    return folder


def recordings(clips):
    return {clip.recording.digest for clip in clips.clips}


def test_the_demo_is_small_synthetic_and_large_enough_to_judge(select):
    tuning, scored = select.both("demo", 128, "demo", None)
    assert (len(tuning.clips), len(scored.clips), scored.synthetic) == (16, 80, True)
    assert sum(len(units(clip.text, "en")) for clip in scored.clips) >= 1200
    assert not recordings(tuning) & recordings(scored)
    assert sum(path.stat().st_size for path in DEMO.rglob("*.*")) < 3e6


def test_a_sample_is_seeded_and_spans_the_speakers(tmp_path):
    def sample(seed):
        with selecting(DataOptions(seed=seed)) as select:
            return select.evaluation(tmp_path, 4)

    audiofolder(tmp_path)
    assert Counter(clip.speaker for clip in sample(0).clips) == {"s0": 1, "s1": 1, "s2": 1, "s3": 1}
    assert sample(0).fingerprint == sample(0).fingerprint != sample(1).fingerprint


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.csv", "\ufeffFile_Name;Text;Language\r\n\r\nclips\\a.wav;NA;English\r\n"),
        ("m.tsv", "path\tsentence\tlocale\nclips/a.wav\tNA\ten-US\n"),
        ("m.jsonl", json.dumps({"audio_filepath": "clips/a.wav", "text": "NA", "lang": "EN"})),
    ],
)
def test_manifests_in_their_usual_spellings(tmp_path, select, name, content):
    write_wav(tmp_path / "clips" / "a.wav", babble(0))
    (tmp_path / name).write_text(content, newline="")
    [clip] = select.evaluation(tmp_path / name, None).clips
    assert (clip.id, clip.text, clip.language) == ("clips/a.wav", "NA", "en")


def test_a_bare_folder_has_no_transcripts_and_no_hidden_files(tmp_path, select):
    write_wav(tmp_path / "deep" / "a.WAV", babble(0))
    (tmp_path / "._a.wav").write_bytes(b"resource fork")
    assert [(clip.id, clip.text) for clip in select.evaluation(tmp_path, None).clips] == [("deep/a.WAV", None)]


def test_the_language_of_the_data_wins(tmp_path, caplog):
    for name in "ab":
        write_wav(tmp_path / f"{name}.wav", babble(ord(name)))
    write_table(tmp_path / "metadata.csv", ["file_name", "language"], [["a.wav", "de"], ["b.wav", ""]])
    with selecting(DataOptions(language="French")) as select:
        assert [clip.language for clip in select.evaluation(tmp_path, None).clips] == ["de", "fr"]
    assert "gives its own language (de)" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,text\na.wav,x\n", "no audio column"),
        ("file_name,text\na.wav,one, two\n", "line 2 has 3 cells"),
        ('file_name,text\na.wav,"one, two\nb.wav,x\n', "line 2 has 3 cells"),
        ("file_name,language\na.wav,Klingon\n", "line 2: 'Klingon'"),
        ("file_name,text\ngone.wav,x\nlost.wav,y\n", r"2 recording.*--skip-bad.*(\n.*wav does not exist.*){2}"),
        ("file_name,text\n", "holds no audio"),
    ],
)
def test_a_bad_manifest_is_explained(tmp_path, select, content, message):
    (tmp_path / "metadata.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        select.evaluation(tmp_path, None)


@pytest.mark.parametrize(("samples", "taken"), [(3, 3), (100, 6)])
def test_one_source_is_split_with_at_least_half_for_evaluation(tmp_path, select, samples, taken):
    tuning, scored = select.both(audiofolder(tmp_path), samples, f"{tmp_path}/.", None)
    assert (len(tuning.clips), len(scored.clips)) == (taken, 12 - taken)
    assert not recordings(tuning) & recordings(scored)


def test_overlap_is_found_under_other_names_and_encodings(tmp_path, select, caplog):
    for index, (path, _) in enumerate(demo_rows(2)):
        write_wav(tmp_path / "tune" / f"copy{index}.wav", 0.5 * load_audio(path))
    write_wav(tmp_path / "tune" / "own.wav", babble(0, 3))
    tuning, scored = select.both(tmp_path / "tune", 8, "demo", None)
    assert [clip.id for clip in tuning.clips] == ["own.wav"]
    assert "overlap in at least 2" in caplog.text
    assert "overlap" in scored.notes[0]


def test_a_copied_folder_is_split_like_one_source(tmp_path, select, caplog):
    copy = shutil.copytree(audiofolder(tmp_path / "a"), tmp_path / "b")
    tuning, scored = select.both(tmp_path / "a", 4, copy, None)
    assert (len(tuning.clips), len(scored.clips)) == (4, 8)
    assert "overlaps" in caplog.text


def test_long_calls_become_windows_and_are_split_by_recording(tmp_path, select):
    audios = demo_audio(36)
    write_call(tmp_path / "long.wav", audios[:22])
    write_call(tmp_path / "short.wav", audios[22:])
    tuning, scored = select.both(tmp_path, 2, tmp_path, None)
    assert len(tuning.clips) == 2
    assert {clip.id.partition("#")[0] for clip in tuning.clips} == {"short.wav"}
    assert sum(clip.samples for clip in scored.clips) == len(load_audio(tmp_path / "long.wav"))
    assert all(len(clip.audio()) == clip.samples <= 480_000 for clip in (*tuning.clips, *scored.clips))


def test_one_recording_cannot_be_split(tmp_path, select):
    write_wav(tmp_path / "call.wav", babble(0, 70))
    with pytest.raises(InputError, match=r"too few recordings.*demo"):
        select.both(tmp_path, 2, tmp_path, None)


def test_a_transcribed_long_recording_is_scored_whole_and_calibrated_in_windows(tmp_path, select):
    write_wav(tmp_path / "a.wav", babble(0, 70))
    write_table(tmp_path / "metadata.csv", ["file_name", "text"], [["a.wav", "words"]])
    assert [(clip.seconds, clip.text) for clip in select.evaluation(tmp_path, None).clips] == [(70, "words")]
    assert [clip.text for clip in select.calibration(tmp_path, 2).clips] == [None, None]


def test_silence_is_not_calibration_data(tmp_path, select):
    write_wav(tmp_path / "a.wav", 0 * babble(0))
    with pytest.raises(InputError, match="no speech"):
        select.calibration(tmp_path, 2)
