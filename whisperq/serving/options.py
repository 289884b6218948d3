"""Where a server listens, and the most that it takes on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from whisperq.errors import InputError, check_at_most, check_not_negative, check_positive
from whisperq.options import Group, option
from whisperq.system.limits import AUDIO_HOURS

BATCH_SIZE = 8
_BATCH_SIZE = f"Most windows decoded together.  [default: the folder's measured one if above 1, or {BATCH_SIZE}]"
_LONGEST_QUEUE = 1024  # each request has a thread, a socket and a file


@dataclass(frozen=True)
class ServingOptions(Group):
    host: str = option("127.0.0.1", "HOST", "The address to listen on. 0.0.0.0 is all of this machine's.")
    port: int = option(8000, "PORT", "0 takes any that is free.")
    no_auth: bool = option(False, "", "Listen beyond this machine with no key in WHISPERQ_API_KEY.")
    allow_origin: list[str] | Sequence[str] | None = option(
        None, "ORIGIN", "Let this web page call the server, as in https://app.example. Repeatable."
    )
    batch_size: int | None = option(None, "N", _BATCH_SIZE)
    max_upload_mb: float = option(250, "MB", "A larger request gets 413.")
    max_seconds: float = option(7200, "SECONDS", "A longer recording gets 413.")
    max_queue: int = option(64, "N", "Most requests at once, with those in progress. A further one gets 429.")

    def __post_init__(self) -> None:
        if not self.host.strip():
            raise InputError("--host is empty. Give an address, such as 127.0.0.1.")
        given = [self.allow_origin] if isinstance(self.allow_origin, str) else self.allow_origin or ()
        origins = [re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", each.lower().rstrip("/")) for each in given]
        if odd := next((each for each in origins if not re.fullmatch(r"[\w+.-]+://[^/*?#@\s]+", each)), None):
            raise InputError(
                f"--allow-origin '{odd}' names no site. Give a scheme and a host, as in https://app.example."
            )
        object.__setattr__(self, "allow_origin", origins or None)
        check_not_negative(port=self.port)
        check_positive(batch_size=self.batch_size, max_upload_mb=self.max_upload_mb)
        check_positive(max_seconds=self.max_seconds, max_queue=self.max_queue)
        check_at_most(65_535, port=self.port, max_upload_mb=self.max_upload_mb)
        check_at_most(AUDIO_HOURS * 3600, max_seconds=self.max_seconds)
        check_at_most(_LONGEST_QUEUE, max_queue=self.max_queue)
