"""A transcript in each of OpenAI's formats."""

import json
import math
import zlib
from typing import Any

from starlette.responses import JSONResponse, Response

from whisperq.data.languages import NAMES
from whisperq.decoding.transcript import Segment, Transcript
from whisperq.serving.order import Order
from whisperq.serving.refusal import Refusal

_FRAMES_A_SECOND = 100  # `seek` counts mel frames


def reply(result: Transcript, order: Order) -> Response:
    headers = {"Whisperq-Stop-Reason": result.stop_reason}
    if order.style == "text":
        return Response(result.text + "\n", headers=headers, media_type="text/plain")
    if order.style == "srt":
        return Response(result.to_srt(), headers=headers, media_type="text/plain")
    if order.style == "vtt":
        return Response(result.to_vtt(), headers=headers, media_type="text/vtt")
    content = _verbose(result, order) if order.style == "verbose_json" else {"text": result.text}
    usage = {"type": "duration", "seconds": math.ceil(result.duration_s)}
    return JSONResponse(content | {"usage": usage}, headers=headers)


def event(news: str | Transcript | Refusal) -> str:
    """A server-sent event: more text, the whole text, or an error."""
    if isinstance(news, Refusal):
        content = news.to_json()
    elif isinstance(news, Transcript):
        content = {"type": "transcript.text.done", "text": news.text}
    else:
        content = {"type": "transcript.text.delta", "delta": news}
    return f"data: {json.dumps(content)}\n\n"


def _verbose(result: Transcript, order: Order) -> dict[str, Any]:
    task = order.decoding.task
    code = "en" if task == "translate" else result.language or ""
    content = {"task": task, "language": NAMES.get(code, code), "duration": result.duration_s, "text": result.text}
    lists: dict[str, Any] = {}
    if order.segments:
        lists["segments"] = [_segment(*each, order.decoding.temperature) for each in enumerate(result.segments)]
    if result.words is not None:
        lists["words"] = [vars(word) | {"word": word.word.strip()} for word in result.words]
    return content | lists


def _segment(number: int, segment: Segment, temperature: float) -> dict[str, Any]:
    text = segment.text.encode()
    return {
        "id": number,
        "seek": round(segment.start * _FRAMES_A_SECOND),
        "start": segment.start,
        "end": segment.end,
        "text": segment.text,
        "tokens": segment.tokens,
        "temperature": temperature,
        "avg_logprob": segment.avg_logprob,
        "compression_ratio": len(text) / len(zlib.compress(text)),
        "no_speech_prob": segment.no_speech,
    }
