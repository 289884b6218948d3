"""The accuracy pass on a Ray cluster. Nothing that runs there is timed."""

import logging
import os
import socket
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from whisperq.errors import InputError, WhisperqError, first_line, needs_extra
from whisperq.evaluation.loads import Call, Keep
from whisperq.evaluation.ray.worker import ModelFiles, RemoteWorker, packed_audio
from whisperq.evaluation.worker import to_message
from whisperq.options import RunOptions
from whisperq.runtimes import Variant, runtime_of, served_files
from whisperq.runtimes.process.messages import Message
from whisperq.system.machine import default_threads
from whisperq.system.progress import log
from whisperq.system.version import VERSION

TIMED_CLIPS = 100
LOCAL = "local"

_REACH_SECONDS = 10
_STALL_SECONDS = 900  # with no worker ready: one may first have to fetch and convert a large model
_DEATHS = 3  # that one call, or loading one model in a row, may cause


@dataclass(frozen=True)
class Cluster:
    address: str
    timed_clips: int | None

    @classmethod
    def of(cls, options: RunOptions, served: bool = False) -> "Cluster | None":
        """Refuses, before the long work, a cluster that cannot be used."""
        address, timed_clips = options.ray, options.timed_clips
        if address is None:
            if timed_clips is not None:
                raise InputError("--timed-clips is for a run with --ray. Without it, every clip is timed.")
            return None
        if served:
            raise InputError("--ray spreads local models. For a server, drop it and use --concurrency.")
        if address == LOCAL:  # read as Ray is imported: no usage reports, and ports on the loopback address only
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        with needs_extra("ray", "--ray"):
            import ray  # noqa: F401
        cluster = cls(address, timed_clips)
        if address != LOCAL:
            with cluster._connected():
                pass
        return cluster

    def calls_to_time(self, clips: int, batch_size: int) -> int:
        """Two at least, for an interval."""
        return max(2, -(-(self.timed_clips or min(TIMED_CLIPS, clips // 4)) // batch_size))

    def run(self, work: Sequence[tuple[Variant, Sequence[Call], Message | None]], keep: Keep) -> None:
        with self._connected() as ray:
            for variant, calls, execution in work:
                _Pool(ray, variant, execution, keep).finish(calls)

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        import ray

        if ray.is_initialized():  # the caller's own
            yield ray
            return
        local = {"num_cpus": default_threads(), "include_dashboard": False} if self.address == LOCAL else {}
        try:
            if self.address not in (LOCAL, "auto"):  # Ray itself keeps trying a dead address for minutes
                parts = urlsplit(self.address if "://" in self.address else f"//{self.address}")
                if not (parts.hostname and parts.port):
                    raise ValueError("it is not HOST:PORT")
                socket.create_connection((parts.hostname, parts.port), _REACH_SECONDS).close()
            ray.init(self.address, logging_level=logging.ERROR, log_to_driver=False, **local)
        except Exception as error:  # Ray raises plain ones of many kinds
            raise InputError(
                f"Cannot reach Ray at '{self.address}' ({first_line(error)}). "
                "Give the head's HOST:PORT, auto on one of its machines, or local."
            ) from error
        try:
            yield ray
        finally:
            ray.shutdown()


class _Pool:
    """The workers of one variant. Each loads it once, and a call goes only to one that is ready."""

    def __init__(self, ray: Any, variant: Variant, execution: Message | None, keep: Keep) -> None:
        """`execution` is the variant's on this machine, if it has run here."""
        self._ray, self._variant, self._execution, self._keep = ray, variant, execution, keep
        # A converted model is sent as it is, so that no worker converts it again.
        sent = replace(variant, model=served_files(variant), threads=1, device="cuda" if variant.on_gpu else "cpu")
        self._message = to_message(sent)
        self._models = {str(model.folder): ModelFiles.of(model) for model in (sent.checkpoint, *sent.drafts)}
        self._contents: dict[str, list[Any]] = {}
        self._kind = "GPU" if variant.on_gpu else "CPU"
        rooms = (node["Resources"].get("memory", float("inf")) for node in ray.nodes())
        memory = min(runtime_of(variant).memory_needed(variant), *rooms)
        self._remote = ray.remote(num_cpus=1, num_gpus=int(variant.on_gpu), memory=int(memory))(RemoteWorker)
        self._pending: dict[Any, tuple[Any, Call | None]] = {}  # a reply -> (its worker, its call; None: loading)
        self._deaths: Counter[int | None] = Counter()

    def finish(self, calls: Sequence[Call]) -> None:
        ray, waiting, idle = self._ray, deque(calls), list[Any]()
        left, last = len(calls), time.monotonic()
        if not (count := min(int(ray.cluster_resources().get(self._kind, 0)), left)):
            raise InputError(
                f"The Ray cluster has no {self._kind} for {self._variant.name}. Add one, or change --device."
            )
        try:
            for _ in range(count):
                self._load(self._remote.remote())
            while left:
                while idle and waiting:
                    worker, call = idle.pop(), waiting.popleft()
                    reply = worker.transcribe.remote(call.request, list(map(packed_audio, call.clips)))
                    self._pending[reply] = worker, call
                for reply in ray.wait(list(self._pending), timeout=5)[0]:
                    left -= self._receive(reply, waiting, idle)
                    last = time.monotonic()
                if time.monotonic() - last > _STALL_SECONDS and not any(call for _, call in self._pending.values()):
                    raise WhisperqError(
                        f"No Ray worker has started {self._variant.name}. Check `ray status` for free resources."
                    )
        finally:
            for worker in (*idle, *(worker for worker, _ in self._pending.values())):
                ray.kill(worker)

    def _load(self, worker: Any, send: bool = False) -> None:
        if send and not self._contents:
            self._contents = {key: list(map(self._ray.put, files.chunks())) for key, files in self._models.items()}
        environment = runtime_of(self._variant).environment_like((self._execution or {}).get("deviations", ()))
        reply = worker.load.remote(VERSION, self._message, self._models, self._contents if send else {}, environment)
        self._pending[reply] = worker, None

    def _receive(self, reply: Any, waiting: deque[Call], idle: list[Any]) -> bool:
        """Returns whether a call is done."""
        worker, call = self._pending.pop(reply)
        errors, name = self._ray.exceptions, self._variant.name
        try:
            result = self._ray.get(reply)
        except errors.RayTaskError as error:
            self._ray.kill(worker)
            raise WhisperqError(f"{name} failed on a Ray worker: {first_line(error.cause)}.") from error
        except errors.RayError as error:  # the process or its machine is gone
            self._ray.kill(worker)
            key = id(call) if call else None
            self._deaths[key] += 1
            if self._deaths[key] > _DEATHS * (1 if call else len(self._pending) + 1):
                what = f"on {call.clips[0].id}" if call else "while loading. Each needs this version of whisperq"
                raise WhisperqError(
                    f"Ray workers for {name} keep dying {what}. Ray says: {first_line(error)}."
                ) from error
            log.warning("A Ray worker for %s died. Another takes over.", name)
            waiting.extendleft([call] if call else [])
            self._load(self._remote.remote())
            return False
        if result is None:  # its machine does not have the files
            self._load(worker, send=True)
            return False
        idle.append(worker)
        if call is None:
            self._deaths[None] = 0
            self._check_same(result)
            return False
        self._keep(self._variant, self._execution or {}, call, result, False)
        return True

    def _check_same(self, execution: dict[str, Any]) -> None:
        """One row must not mix two kinds of arithmetic."""
        self._execution = self._execution or execution
        ours, theirs = ({own["kernels"], *own["deviations"]} for own in (self._execution, execution))
        if ours != theirs:
            raise WhisperqError(
                f"A Ray worker computes {self._variant.name} differently ({'; '.join(sorted(ours ^ theirs))}). "
                "Use machines of one kind or, among CPUs, set WHISPERQ_ACTIVATION_BITS=7 here and start again."
            )
