"""`whisperq serve` against the same model in process: with one client, and with many for some minutes. Linux only.

python -m benchmarks.serving MODEL --data SPEECH --fold 16

`whisperq evaluate URL` is the client, and shares the machine with the server. The targets: one client takes at most
10% longer than the call in process, and many get at least 90% of the throughput of offline batches, with no failed
request and flat memory.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import httpx2
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

import whisperq
from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.data.selection import selecting
from whisperq.options import DataOptions
from whisperq.reporting.markdown import table
from whisperq.system.machine import cpu_name
from whisperq.system.tables import Table

_WHISPERQ = sys.executable, "-m", "whisperq"
_HTTP = httpx2.Client(trust_env=False)
_PARTS = 10  # of the long run, each with its peak memory


@dataclass(frozen=True)
class Pass:
    """Once through the clips."""

    seconds: float
    texts: list[str]
    retries: int = 0
    latencies_ms: Sequence[float] = ()


@contextmanager
def server(model: str, flags: Sequence[str], folder: Path) -> Iterator[str]:
    with (log := folder / "server.log").open("w") as file:
        process = subprocess.Popen([*_WHISPERQ, "serve", model, "--port", "0", *flags], stderr=file)
    try:
        while not (found := re.search(r"Serving .* at (\S+)/v1", log.read_text())):
            if process.poll() is not None:
                raise SystemExit(log.read_text())
            time.sleep(0.1)
        yield found[1]
    finally:
        process.terminate()
        process.wait()


def scraped(url: str, name: str, **labels: str) -> float:
    families = text_string_to_metric_families(_HTTP.get(f"{url}/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@contextmanager
def watching_memory(url: str) -> Iterator[list[float]]:
    """The server's resident MB, every other second."""
    found, done = list[float](), threading.Event()

    def watch() -> None:
        while not done.wait(2):
            found.append(scraped(url, "process_resident_memory_bytes") / 1e6)

    (thread := threading.Thread(target=watch)).start()
    try:
        yield found
    finally:
        done.set()
        thread.join()


def served(url: str, clients: int, ids: Sequence[str], arguments: argparse.Namespace, out: Path) -> Pass:
    flags = ["--data", arguments.data, "--limit", arguments.limit, "--language", arguments.language]
    command = [*_WHISPERQ, "evaluate", url, *flags, "--concurrency", clients, "--out", out, "--overwrite"]
    if (done := subprocess.run(list(map(str, command)), capture_output=True, text=True)).returncode:
        raise SystemExit(done.stderr)
    stored = map(json.loads, (out / "clips.jsonl").read_text(encoding="utf-8").splitlines())
    by_clip = {line["clip"]: line for line in stored if "clip" in line}
    lines = [by_clip[name] for name in ids]
    texts, latencies = [line["text"] for line in lines], [line["latency_ms"] for line in lines]
    return Pass(sum(line["busy_ms"] for line in lines) / 1000, texts, sum(line["retries"] for line in lines), latencies)


def in_process(model: whisperq.Model, audios: Sequence[Floats], language: str, batch_size: int) -> Pass:
    """From arrays, so the server alone pays for decoding audio. Batches hold clips of similar length."""
    model.transcribe_batch(audios[:batch_size], language)
    started = time.perf_counter()
    results = list(model.transcribe_many(audios, language, batch_size=batch_size))
    seconds = time.perf_counter() - started
    return Pass(seconds, [result.text for result in results if isinstance(result, whisperq.Transcript)])


def row(name: str, passes: Sequence[Pass], against: Sequence[Pass], audio_seconds: float) -> list[str]:
    clips, seconds = len(passes[0].texts), [each.seconds for each in passes]
    same = min(sum(a == b for a, b in zip(each.texts, against[0].texts, strict=True)) for each in passes)
    latencies = [latency for each in passes for latency in each.latencies_ms]
    return [
        name,
        str(len(passes)),
        "{:.1f} ({:.1f} to {:.1f})".format(*(1000 * pick(seconds) / clips for pick in (median, min, max))),
        f"{audio_seconds / median(seconds):.1f}",
        f"{median(seconds) / median(each.seconds for each in against):.3f}",
        " / ".join(f"{value:,.0f}" for value in np.percentile(latencies, [50, 95])) if latencies else "",
        f"{same} of {clips}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--data", required=True)
    parser.add_argument("--language", default="en")
    parser.add_argument("--limit", type=int, default=192, help="clips; with 12 for each client, bursts are longest")
    parser.add_argument("--passes", type=int, default=3, help="with one client; 0 leaves that out")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--minutes", type=float, default=10, help="under that load; 0 leaves it out")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--threads", type=int, default=2)
    for name in ("--fold", "--merge", "--beam-size"):
        parser.add_argument(name, type=int)
    arguments = parser.parse_args()

    given = {name: getattr(arguments, name) for name in ("batch_size", "threads", "fold", "merge", "beam_size")}
    settings = {name: value for name, value in given.items() if value is not None}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    with selecting(DataOptions(language=arguments.language)) as select:
        clips = select.evaluation(arguments.data, arguments.limit).clips
        ids, audios = [clip.id for clip in clips], [clip.audio() for clip in clips]
    seconds, rows, notes = sum(map(len, audios)) / SAMPLE_RATE, [], []
    model = whisperq.load(arguments.model, **settings)

    with tempfile.TemporaryDirectory() as folder, server(arguments.model, flags, Path(folder)) as url:
        out, alone, one, many = Path(folder, "out"), [], [], list[Pass]()
        for _ in range(arguments.passes):
            alone.append(in_process(model, audios, arguments.language, 1))
            one.append(served(url, 1, ids, arguments, out))
        if one:
            rows += [row("in process", alone, alone, seconds), row("served, one client", one, alone, seconds)]
        if arguments.minutes:
            offline = [in_process(model, audios, arguments.language, arguments.batch_size)]
            before = [scraped(url, f"whisperq_batch_windows_{part}") for part in ("sum", "count")]
            with watching_memory(url) as memory:
                while sum(each.seconds for each in many) < 60 * arguments.minutes:
                    many.append(served(url, arguments.clients, ids, arguments, out))
            windows, batches = np.subtract(
                [scraped(url, f"whisperq_batch_windows_{part}") for part in ("sum", "count")], before
            )
            offline.append(in_process(model, audios, arguments.language, arguments.batch_size))
            rows.append(row(f"offline, batches of {arguments.batch_size}", offline, offline, seconds))
            rows.append(row(f"served, {arguments.clients} clients", many, offline, seconds))
            peaks = ", ".join(f"{max(part):.0f}" for part in np.array_split(memory, _PARTS) if len(part))
            notes.append(
                f"Under load for {sum(each.seconds for each in many) / 60:.1f} minutes, with {windows / batches:.1f} "
                f"windows in a batch. The server's peak MB in each tenth of that: {peaks}."
            )
        total = scraped(url, "whisperq_requests_total")
        failed = total - scraped(url, "whisperq_requests_total", status="200")
        retries = sum(each.retries for each in (*one, *many))
        notes.append(f"{total:,.0f} requests: {failed:.0f} failed at the server, and the client retried {retries}.")

    header = [
        "",
        "passes",
        "ms a clip (range)",
        "RTFx",
        "time, against in process",
        "latency p50 / p95 ms",
        "same text",
    ]
    print(f"{arguments.model} {' '.join(flags)}: {len(ids)} clips, {seconds:.0f} s. {cpu_name()}.\n")
    print(table(Table(header, rows)), *notes, sep="\n\n")


if __name__ == "__main__":
    main()
