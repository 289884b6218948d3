import random
from functools import cache

import pytest

from whisperq.scoring.error_counts import Errors, count_errors, distance

# Nearly half of these are compounds of the others, which is far more than in speech.
WORDS = "haus tür haustür tor haustor weg torweg".split()


def edited(words, rng, edits):
    words = list(words)
    for _ in range(edits):
        at = rng.randrange(len(words) + 1)
        words[at : at + rng.randint(0, 1)] = rng.choices(WORDS, k=rng.randint(0, 1))
    return words


def fewest_edits(first, second):
    @cache
    def cost(i, j):
        if not i or not j:
            return i + j
        joined = [
            cost(i - a, j - b)
            for a, b in ((1, 1), (1, 2), (2, 1))
            if a <= i and b <= j and "".join(first[i - a : i]) == "".join(second[j - b : j])
        ]
        return min(*joined, cost(i - 1, j) + 1, cost(i, j - 1) + 1, cost(i - 1, j - 1) + 1)

    return cost(len(first), len(second))


def test_the_count_is_the_fewest_edits():
    rng = random.Random(0)
    for _ in range(200):
        said = rng.choices(WORDS, k=rng.randint(0, 25))
        heard = edited(said, rng, rng.randint(0, 12))
        assert count_errors(" ".join(said), " ".join(heard), "de") == Errors(fewest_edits(said, heard), len(said))


def test_the_distance_bounds_the_change_in_errors():
    rng, excesses = random.Random(0), []
    for _ in range(1000):
        said = rng.choices(WORDS, k=12)
        first = edited(said, rng, 3)
        reference, *texts = map(" ".join, (said, first, edited(first, rng, rng.randint(0, 3))))
        before, after = (count_errors(reference, text, "de").errors for text in texts)
        assert distance(*texts, "de") or before == after
        excesses.append(max(0, abs(after - before) - distance(*texts, "de")))
    assert max(excesses) <= 1 and sum(excesses) <= 20


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [("Die Straße!", "die Strasse", 0), ("die Haustür", "die Haus Tür", 2), ("um zwei", "um 2", 1), ("", "ja ja", 2)],
)
def test_the_distance_forgives_only_what_no_reference_could_tell_apart(first, second, expected):
    assert distance(first, second, "de") == expected


def test_an_hour_of_speech():
    said = "sie steht um zwanzig nach acht an der Haus Tür " * 1000
    assert count_errors(said, "sie stand um 20 nach acht an der Haustür " * 1000, "de") == Errors(1000, 10_000)
