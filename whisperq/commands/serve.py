"""The `serve` job. With an export, it needs only that export's packages and the server's four."""

import os
from importlib.util import find_spec
from pathlib import Path

from whisperq.checkpoint import Checkpoint
from whisperq.checkpoint.record import SERVE_SCRIPT
from whisperq.commands.transcribe import open_stored
from whisperq.decoding.techniques import Techniques
from whisperq.errors import InputError
from whisperq.options import EACH, DecodingOptions, PathLike, Placement, takes_keywords
from whisperq.runtimes import Variant, find_model
from whisperq.serving.options import BATCH_SIZE, ServingOptions
from whisperq.system.progress import log

KEY_VARIABLE = "WHISPERQ_API_KEY"
PACKAGES = ("starlette", "uvicorn", "python-multipart", "prometheus-client")


@takes_keywords
def serve(
    model: PathLike,
    *,
    serving: ServingOptions,
    runtime: str | None = None,
    base_model: PathLike | None = None,
    decoding: DecodingOptions,
    placement: Placement,
    techniques: Techniques,
) -> None:
    """Serves OpenAI's audio API. It returns after SIGTERM or Ctrl-C, once the accepted requests are answered.

    `language`, `prompt` and the other decoding options hold for a request that does not say otherwise.
    """
    if missing := [name for name in PACKAGES if not find_spec(name.replace("-", "_"))]:
        raise InputError(f"Serving needs more packages. Run: pip install {' '.join(missing)}")
    if decoding.channel == EACH:
        raise InputError(f"--channel {EACH} is for transcribe. Name one channel, or drop it.")
    from whisperq.serving import listener
    from whisperq.serving.app import make_app
    from whisperq.serving.batcher import Batcher
    from whisperq.serving.metrics import Metrics
    from whisperq.serving.routes import AudioRoutes

    key = os.environ.get(KEY_VARIABLE, "").strip()
    with listener.bound(serving.host, serving.port) as socket:
        if not (key or serving.no_auth or listener.is_loopback(socket)):
            raise InputError(
                f"Anyone who reaches {serving.host} could use this server. Set a key in {KEY_VARIABLE}, "
                "or pass --no-auth if something else guards it."
            )
        checkpoint = find_model(model, base_model)
        checkpoint.vocabulary.languages_among(decoding.languages or ())  # before the long work
        _tell_of_evidence(checkpoint)
        evidence = checkpoint.record.evidence
        measured = evidence.batch_size if evidence else 1
        size = serving.batch_size or (measured if measured > 1 else BATCH_SIZE)
        loaded = open_stored(Variant(checkpoint, runtime or "", batch_size=size, techniques=techniques), placement)

        name, execution = _public_name(checkpoint), loaded.execution
        if execution.kernels == "emulated":
            log.warning("%s is computed in float here, so it is no faster than float.", execution.scheme)
        about = {part: getattr(execution, part) for part in ("runtime", "device", "scheme", "kernels")}
        metrics = Metrics(about | {"status": evidence.status if evidence else "unmeasured"})
        batcher = Batcher(loaded, size, metrics)
        routes = AudioRoutes(loaded, batcher, decoding, serving, metrics)
        loaded.engine.warm_up(size)
        batcher.check()
        log.info(
            "%s in %s on %s, in batches of up to %d. Limits: %g MB and %g s for a request, and %d requests at once.",
            *(execution.scheme, execution.runtime, execution.device, size),
            *(serving.max_upload_mb, serving.max_seconds, serving.max_queue),
        )
        listener.run(make_app(routes, name, key, serving.allow_origin or (), metrics), batcher, socket, name)


def _tell_of_evidence(model: Checkpoint) -> None:
    if not (evidence := model.record.evidence):
        return
    if evidence.caution:
        log.warning("%s %s.", model.name, evidence.caution)
    if evidence.serve_command:
        log.info("%s starts this runtime's own server, as it was timed.", model.folder / SERVE_SCRIPT)


def _public_name(model: Checkpoint) -> str:
    """A Hub id, or a folder's name without its path."""
    return model.folder.resolve().name if Path(model.name).expanduser().exists() else model.name
