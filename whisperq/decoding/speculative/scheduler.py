"""How many tokens to draft, from how often the target has agreed and what each call has cost on this machine."""

from collections import defaultdict, deque
from statistics import median

LONGEST_DRAFT = 12
_MEMORY = 0.98  # of the acceptance counts, for each target call
_FIRST_REST, _LONGEST_REST = 8, 512  # target calls


class DraftScheduler:
    """For one batch size."""

    def __init__(self) -> None:
        self._accepted, self._judged = 3.0, 4.0  # a hopeful start, which a few rejections overturn
        self._draft_s: deque[float] = deque(maxlen=15)  # medians, so that a stall of the machine decides nothing
        self._target_s: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=7))  # by tokens drafted
        self._rest, self._resting = _FIRST_REST, 0

    def most(self) -> int:
        """The longest draft that is worth its time, or 0 while drafting loses."""
        if len(self._target_s[0]) < 3:  # what drafting has to beat
            return 0
        if len(self._draft_s) < 3:
            return 3
        plain, *drafted = (self._seconds_a_token(length) for length in range(LONGEST_DRAFT + 1))
        if min(drafted) < plain:
            self._rest = _FIRST_REST
            # One more than the best on average, since doubt ends most drafts early.
            return min(LONGEST_DRAFT, drafted.index(min(drafted)) + 2)
        self._resting += 1
        if self._resting < self._rest:
            return 0
        self._rest, self._resting = min(2 * self._rest, _LONGEST_REST), 0
        return 2  # the speech may have become easier

    def note_draft(self, seconds: float) -> None:
        """One step of the draft model."""
        self._draft_s.append(seconds)

    def note_target(self, drafted: int, accepted: int, seconds: float | None) -> None:
        if seconds is not None:
            self._target_s[drafted].append(seconds)
        if drafted:
            self._accepted = _MEMORY * self._accepted + accepted
            self._judged = _MEMORY * self._judged + min(drafted, accepted + 1)

    def _seconds_a_token(self, length: int) -> float:
        chance = self._accepted / self._judged
        tokens = sum(chance**place for place in range(length + 1))
        return (length * median(self._draft_s) + self._check_seconds(length)) / tokens

    def _check_seconds(self, length: int) -> float:
        """From the nearest length that has been timed. Each further token is taken to add a tenth of a plain call."""
        nearest = min((known for known, times in self._target_s.items() if times), key=lambda at: abs(at - length))
        return median(self._target_s[nearest]) + max(0, length - nearest) * median(self._target_s[0]) / 10
