"""The command line. It parses and prints; each job's imports wait until that job runs."""

import io
import logging
import os
import re
import signal
import sys
from typing import Annotated

import typer

import whisperq
from whisperq.cli import diagnose, jobs, share, transcribe
from whisperq.cli import transcribe as serve
from whisperq.errors import WhisperqError, first_line
from whisperq.system.progress import log

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (jobs.compare, jobs.quantize, jobs.evaluate, transcribe.transcribe, serve.serve, share.export):
    app.command()(command)
for command in (diagnose.inspect, diagnose.explain, diagnose.profile, share.report, share.publish):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"whisperq {whisperq.__version__}")
        raise typer.Exit


@app.callback()
def _whisperq(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Quantize Whisper, run it on real low-precision kernels, and find out whether it pays off."""


class _Labelled(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: ") + record.getMessage()


def main() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Labelled())
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    for name in ("torchao", "torch.utils._pytree"):  # once installed, torchao warns whenever transformers is imported
        logging.getLogger(name).addFilter(lambda record: record.levelno > logging.WARNING)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # JSON and subtitles are UTF-8 in any locale, and a file's name need not be valid Unicode.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # so that drafts and workers are cleared
    try:
        app(prog_name="whisperq")
    except Exception as error:
        if os.environ.get("WHISPERQ_TRACEBACK"):
            raise
        log.error("%s", _describe(error))
        sys.exit(error.exit_status if isinstance(error, WhisperqError) else 1)


def _describe(error: Exception) -> str:
    if isinstance(error, WhisperqError):
        return str(error)
    if isinstance(error, ModuleNotFoundError):
        return f"This job needs the package '{error.name}'. Install whisperq with all of its dependencies."
    if full := re.search("No space left on device|quota exceeded|File too large", str(error)):  # in any library's words
        return f"Writing failed ({full[0]}). Free some space for --out, the cache and TMPDIR, and run it again."
    if isinstance(error, OSError):
        return f"{first_line(error)}. Check the path, its permissions and the free disk space."
    return f"{type(error).__name__}: {first_line(error)}. This is a bug; set WHISPERQ_TRACEBACK=1 to see where."
