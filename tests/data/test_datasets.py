"""Parquet files and Hub data sets, through the real `datasets` client."""

import hashlib
import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from urllib.parse import parse_qs, unquote, urlsplit

import datasets
import huggingface_hub
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_line import cli, cli_process
from helpers import demo_rows
from loopback import Handler, serving

from whisperq import InputError
from whisperq.data.readers import streams
from whisperq.data.readers.columns import ColumnChoice
from whisperq.data.selection import selecting

CARD = """---
configs:
- config_name: validation
  data_files:
  - {split: validation, path: validation/validation-*}
- config_name: test
  data_files:
  - {split: test, path: test/test-*}
---
"""


def write_shard(path, rows):
    """People's Speech's schema, with the metadata that makes `datasets` want torchcodec."""
    value = datasets.Value
    features = {
        "id": value("string"),
        "audio": datasets.Audio(),
        "duration_ms": value("int32"),
        "text": value("string"),
    }
    cells = [
        {
            "id": file.name,
            "audio": {"bytes": file.read_bytes(), "path": file.name},
            "duration_ms": 1,
            "text": text.lower(),
        }
        for file, text in rows
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(cells, datasets.Features(features).arrow_schema), path, row_group_size=2)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("dataset"), demo_rows(14)
    write_shard(folder / "validation" / "validation-00000-of-00002.parquet", rows[:4])
    write_shard(folder / "validation" / "validation-00001-of-00002.parquet", rows[4:8])
    write_shard(folder / "test" / "test-00000-of-00001.parquet", rows[8:])
    (folder / "README.md").write_text(CARD)
    return folder


def hub_with(folder):
    commit = "a" * 40

    def about(path):
        name = path.relative_to(folder).as_posix()
        return {
            "type": "file" if path.is_file() else "directory",
            "path": name,
            "oid": commit,
            "size": path.stat().st_size,
        }

    class Hub(Handler):
        def do_GET(self):
            route = unquote(urlsplit(self.path).path)
            if found := re.fullmatch(
                r"/api/datasets/MLCommons/peoples_speech(?:/revision/\w+|/tree/\w+/?(.*))?", route
            ):
                if found[1] is None:
                    return self.reply({"id": "MLCommons/peoples_speech", "sha": commit, "siblings": []})
                if (folder / found[1]).is_dir():
                    pattern = "**/*" if "recursive=true" in self.path.lower() else "*"
                    return self.reply([about(path) for path in sorted((folder / found[1]).glob(pattern))])
            found = re.fullmatch(r"/datasets/MLCommons/peoples_speech/resolve/\w+/(.+)", route)
            if not (found and (folder / found[1]).is_file()):
                return self.reply({}, 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
            content = (folder / found[1]).read_bytes()
            headers = {"ETag": f'"{hashlib.sha1(content).hexdigest()}"', "X-Repo-Commit": commit}
            if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                return self.reply(content[int(span[1]) : int(span[2]) + 1], 206, headers)
            return self.reply(content, 200, headers)

        do_HEAD = do_GET

        def do_POST(self):
            names = parse_qs(self.body().decode()).get("paths", [])
            self.reply([about(folder / name) for name in names if (folder / name).exists()])

    return Hub


def test_peoples_speech_is_the_default_and_streams_without_torchcodec(repository, small_model, tmp_path):
    with serving(hub_with(repository)) as url:
        env = {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "home")}
        done = cli_process(
            "quantize", small_model, "--recipe", "w8a8", "--samples", 3, "--out", tmp_path / "q", env=env
        )
    assert done.returncode == 0, done.stderr
    data = json.loads((tmp_path / "q" / "whisperq.json").read_text())["calibration"]
    assert (data["source"], data["clips"], data["languages"]) == ("peoples-speech", 3, ["en"])


class Down(Handler):
    def do_GET(self):
        self.reply({}, 503)


def test_an_unreachable_hub_names_the_ways_out(small_model, tmp_path, monkeypatch):
    with serving(Down) as url:
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", url)
        done = cli("quantize", small_model, "--recipe", "w8a8", "--out", tmp_path / "q")
    assert done.returncode == 2 and "503" in done.stderr
    assert "--calibration demo" in done.stderr and "folder" in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "q").exists()


def test_a_hub_that_never_answers_is_given_up_on(monkeypatch, tmp_path):
    monkeypatch.setattr(streams, "_REACH_SECONDS", 0.1)
    monkeypatch.setattr(streams, "_ask_hub", lambda name: time.sleep(60))
    with pytest.raises(InputError, match="no answer"):
        streams.stream_dataset("some/name", 4, 0, tmp_path, ColumnChoice())


def write_recordings(folder, files, groups, rows):
    """Each row group is one recording. A row's id is FILE/GROUP/ROW."""
    (folder / "test").mkdir(parents=True)
    for file in range(files):
        names = [f"{file}/{group}/{row}" for group in range(groups) for row in range(rows)]
        table = pa.table({"id": names, "audio": [name.encode() for name in names], "text": names})
        pq.write_table(table, folder / "test" / f"test-{file:05}.parquet", row_group_size=rows)
    return folder


def test_the_pool_is_seeded_and_spread_over_files_and_row_groups(tmp_path):
    spec = f"{write_recordings(tmp_path / 'set', files=6, groups=9, rows=10)}::test"
    pool, again, other = (
        [entry.name for entry in streams.stream_dataset(spec, 7, seed, tmp_path, ColumnChoice())] for seed in (0, 0, 1)
    )
    files, groups = (Counter(tuple(name.split("/")[:depth]) for name in pool) for depth in (1, 2))
    assert pool == again != other and len(set(pool)) == 28
    assert (len(files), len(groups), max(groups.values())) == (6, 12, 3)
    assert len({group for _, group in groups}) > 2  # and not each file's first ones


# In a process of its own, since the clients read HF_ENDPOINT on import. The first pass does the slow imports.
PACED = """
import json, os, pathlib
from whisperq.data.readers import streams

stream = streams._open_stream("MLCommons/peoples_speech", "", "test")
for streams._STALL_SECONDS, pauses in ((60, [0]), (0.6, [0.1] * 14), (0.6, [0, 60])):
    pathlib.Path("pauses").write_text(json.dumps(pauses))
    try:
        print(len(streams._pool(stream, 4, 0, "set")), flush=True)
    except TimeoutError as error:
        print(error, flush=True)
os._exit(0)
"""


def test_a_slow_row_group_is_waited_for_and_a_stalled_one_is_not(tmp_path):
    class Paced(hub_with(write_recordings(tmp_path / "set", files=1, groups=1, rows=4))):
        def reply(self, content, status=200, headers=None):
            if status != 206 or not (tmp_path / "pauses").exists():
                return super().reply(content, status, headers)
            pauses = json.loads((tmp_path / "pauses").read_text())
            self.send_response(status)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            for pause, piece in zip(pauses, np.array_split(bytearray(content), len(pauses)), strict=True):
                time.sleep(pause)
                self.wfile.write(piece.tobytes())
            return None

    with serving(Paced) as url:
        env = os.environ | {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "home"), "USE_TORCH": "0"}
        done = subprocess.run([sys.executable, "-c", PACED], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["4", "4", "no answer in 1 s"], done.stderr


def test_config_and_split_are_honoured(repository):
    with selecting() as select:
        clips = select.evaluation(f"hf:{repository}:test:test", None).clips
        assert [clip.id for clip in clips] == [path.name for path, _ in demo_rows(14)[8:]]
        with pytest.raises(InputError, match=r"splits of .*\(test\)"):
            select.evaluation(f"hf:{repository}:test:train", None)


def test_one_stream_is_split(repository):
    source = f"hf:{repository}:validation"
    with selecting() as select:
        tuning, scored = select.both(source, 2, source, 3)
    assert (len(tuning.clips), len(scored.clips)) == (2, 3)
    assert not {clip.id for clip in tuning.clips} & {clip.id for clip in scored.clips}


def test_local_parquet_pairs_audio_with_its_text(repository):
    texts = {text.lower(): path.read_bytes() for path, text in demo_rows(8)}
    with selecting() as select:
        clips = select.evaluation(repository / "validation", 5).clips
        assert len(clips) == 5
        assert all(clip.path.read_bytes() == texts[clip.text] for clip in clips)
