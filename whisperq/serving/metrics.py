"""What `/metrics` shows. No label holds anything that a client sent."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)
_WINDOWS = (1, 2, 4, 8, 16, 32, 64, 128)


class Metrics:
    def __init__(self, about: dict[str, str]) -> None:
        own = self.registry = CollectorRegistry()
        ProcessCollector(registry=own)
        Info("whisperq_model", "What is served.", registry=own).info(about)
        self.requests = Counter("whisperq_requests", "Requests that ended.", ["route", "status"], registry=own)
        self.in_flight = Gauge("whisperq_requests_in_flight", "Places of the queue that are taken.", registry=own)
        self.audio = Counter("whisperq_audio_seconds", "Audio that was transcribed.", registry=own)
        self.stops = Counter("whisperq_transcripts", "Transcripts, by how they ended.", ["stop_reason"], registry=own)
        self.busy = Counter("whisperq_decoding_seconds", "Time that the model was at work.", registry=own)
        self.batches = Histogram("whisperq_batch_windows", "Windows in a batch.", buckets=_WINDOWS, registry=own)
        self.waits = Histogram("whisperq_wait_seconds", "Waits for a batch.", buckets=_SECONDS, registry=own)
        self.latency = Histogram(
            "whisperq_request_seconds", "Time to answer with 200.", ["route"], buckets=_SECONDS, registry=own
        )
