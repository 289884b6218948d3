"""Receiving a request's form, within the limits on its size and its pace."""

import asyncio
from collections.abc import AsyncGenerator

from python_multipart.multipart import parse_options_header
from starlette.datastructures import FormData
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from whisperq.serving.refusal import Refusal, client_left

# A sender that stalls or trickles would keep its place in the queue, and hold up a shutdown.
_PATIENCE_S = 30
_SLOWEST = 2000  # bytes a second, which live Opus exceeds
_FIELDS, _FIELD_BYTES = 128, 64 * 1024


def check_headers(request: Request, most_mb: float) -> None:
    _check_size(int(request.headers.get("content-length", 0)), most_mb)
    if parse_options_header(request.headers.get("content-type"))[0].lower() != b"multipart/form-data":
        raise Refusal(400, "invalid_body", "Send multipart/form-data, with the audio in the field 'file'.")


async def receive_form(request: Request, most_mb: float) -> FormData:
    """A file of over 1 MB goes to a temporary one that has no name."""
    limits = {"max_files": 1, "max_fields": _FIELDS, "max_part_size": _FIELD_BYTES}
    try:
        return await MultiPartParser(request.headers, _body(request, most_mb), **limits).parse()
    except MultiPartException as error:
        raise Refusal(400, "invalid_body", f"The form cannot be read. {error.message}") from None
    except ClientDisconnect:
        raise client_left() from None
    except TimeoutError:
        raise Refusal(408, "upload_stalled", "The upload stalled, or was too slow. Send it again.") from None


async def _body(request: Request, most_mb: float) -> AsyncGenerator[bytes, None]:
    now, chunks, size = asyncio.get_running_loop().time, request.stream(), 0
    deadline = now() + _PATIENCE_S
    while True:
        async with asyncio.timeout_at(deadline):
            if not (chunk := await anext(chunks, None)):
                return
        _check_size(size := size + len(chunk), most_mb)
        deadline = min(deadline + len(chunk) / _SLOWEST, now() + _PATIENCE_S)
        yield chunk


def _check_size(size: int, most_mb: float) -> None:
    if size > most_mb * 1e6:
        message = f"The request is over the limit of {most_mb:,g} MB. Compress the audio, or cut it into parts."
        raise Refusal(413, "file_too_large", message, "file")
