"""Which untranscribed clips are worth a person's time."""

from collections import defaultdict

from whisperq.evaluation.report import Report
from whisperq.evaluation.standing import Standings
from whisperq.scoring.error_counts import distance
from whisperq.scoring.references import blanks_with_speech
from whisperq.scoring.rows import Line


def worth_transcribing(report: Report) -> list[tuple[str, dict[str, str]]]:
    """(clip, what was heard in it) for the clips whose texts differ.

    A transcript removes as much doubt as the texts differ. So first come the clips that differ most in the row that
    is waiting to be settled, and then those of the other rows.
    """
    standings, lines = Standings.each(report)[0], defaultdict[str, dict[str, Line]](dict)
    for line in report.lines:
        if not line.condition:
            lines[line.clip][line.variant] = line
    plain = report.variants[0].name
    waiting = row.name if (row := standings.worth_settling or standings.suggested) else None
    blank = blanks_with_speech([own[plain] for own in lines.values() if plain in own])
    ranked = []
    for clip, own in lines.items():
        if (base := own.get(plain)) and (base.reference is None or clip in blank):
            language = base.given_language or base.language
            changes = {name: distance(base.text, own[name].text, language) for name in sorted(own)}
            other = max(changes, key=lambda name: (name == waiting and changes[name] > 0, changes[name]))
            if changes[other]:
                heard = {"the baseline heard": base.text, "another row heard": own[other].text, "that row": other}
                ranked.append((-changes.get(waiting or other, 0), -changes[other], clip, heard))
    return [(clip, heard) for *_, clip, heard in sorted(ranked, key=lambda item: item[:3])]
