"""Where the transcripts go, and which of them an earlier run has already written."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from whisperq.audio.containers import check_not_media
from whisperq.batch.inputs import Input
from whisperq.errors import InputError
from whisperq.system.files import check_output_file, check_writable, keep_access, short_name, write_text
from whisperq.system.ledger import LEDGER, Written, add_to_ledger, read_ledger, text_digest
from whisperq.system.progress import say
from whisperq.system.staging import sole_writer_of

_LONGEST_NAME = 255  # bytes


class Output:
    """Standard output, and what every other kind can do."""

    def __init__(self, inputs: Sequence[Input], lines_up: bool) -> None:
        """`lines_up`: plain lines do not name their files, so one that fails needs an empty line."""
        self._inputs, self._lines_up = inputs, lines_up

    @contextmanager
    def opened(self) -> Iterator[None]:
        yield

    def is_done(self, recording: Input) -> bool:
        """Raises `InputError` if its text could not be written."""
        return False

    def write(self, recording: Input, text: str, complete: bool) -> None:
        say(text, end="")

    def fail(self, recording: Input) -> None:
        if self._lines_up:
            say("")


class Whole(Output):
    """One recording's file, or a pipe. There is nothing to go on from."""

    def __init__(self, inputs: Sequence[Input], lines_up: bool, path: Path, overwrite: bool) -> None:
        super().__init__(inputs, lines_up)
        self._path, self._overwrite, self._texts = path, overwrite, list[str]()

    @contextmanager
    def opened(self) -> Iterator[None]:
        _check_replaceable(self._path, self._overwrite, self._inputs)
        with sole_writer_of(self._path):
            check_output_file(self._path, self._overwrite)  # another run may have just finished it
            yield
            if self._texts.count("") < len(self._texts):
                write_text(self._path, (text or "\n" * self._lines_up for text in self._texts))

    def write(self, recording: Input, text: str, complete: bool) -> None:
        self._texts.append(text or "\n")

    def fail(self, recording: Input) -> None:
        self._texts.append("")


class Lines(Output):
    """One file with a line for each recording. It grows as they are done, and is put in order at the end."""

    def __init__(self, inputs: Sequence[Input], lines_up: bool, path: Path, overwrite: bool, settings: str) -> None:
        super().__init__(inputs, lines_up)
        self._given, self._path, self._overwrite, self._settings = path, path.resolve(), overwrite, settings
        self._ledger = self._path.with_name(f".{short_name(self._path)}{LEDGER}")
        self._unfinished = self._ledger.with_name(f"{self._ledger.name}.unfinished")
        self._written: dict[str, Written] = {}  # by source
        self._places: dict[str, tuple[int, int]] = {}  # (offset, length) of each line, by its digest
        self._size, self._begun = 0, False  # bytes that are kept

    @contextmanager
    def opened(self) -> Iterator[None]:
        _check_replaceable(self._given, True, self._inputs)
        with sole_writer_of(self._given):
            if self._path.is_file() and (problem := self._take_over()):
                if not self._overwrite:
                    raise InputError(f"{self._given} {problem}. Pass --overwrite to replace it, or name another file.")
                self._written, self._places, self._size = {}, {}, 0
            yield
            if self._begun or self._size:
                self._put_in_order()
            self._unfinished.unlink(missing_ok=True)

    def _take_over(self) -> str | None:
        """Or says why this run cannot go on from what is there."""
        if not (entries := list(read_ledger(self._ledger))) or (self._overwrite and not self._unfinished.exists()):
            return "already exists"
        ours = {each.digest for each in entries} | {text_digest(b"\n")}
        with self._path.open("rb") as file:
            for line in file:
                if (digest := text_digest(line)) in ours:
                    self._places[digest] = self._size, len(line)
                    self._size += len(line)
                elif line.endswith(b"\n") or not self._unfinished.exists():  # or else a kill cut it short
                    return "was edited since it was written"
        self._written = {each.source: each for each in entries if each.digest in self._places}
        if any(each.settings != self._settings for each in self._written.values()):
            return "was written with another model or other options"
        if self._lines_up and self._written.keys() - {each.source for each in self._inputs}:
            return "has lines for recordings that are not named now"
        return None

    def is_done(self, recording: Input) -> bool:
        found = self._written.get(recording.source)
        return bool(found and found.complete and found.version == recording.version)

    def write(self, recording: Input, text: str, complete: bool) -> None:
        content = _encoded(text)
        if not self._begun:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._unfinished.touch()
            if not self._size:
                self._ledger.unlink(missing_ok=True)
            with self._path.open("ab") as file:
                file.truncate(self._size)
            self._ledger.touch()
            keep_access(self._path, self._ledger)
            self._begun = True
        written = Written(recording.source, recording.version, self._settings, "", text_digest(content), complete)
        add_to_ledger(self._ledger, written)
        with self._path.open("ab") as file:
            file.write(content)
        self._written[recording.source], self._places[written.digest] = written, (self._size, len(content))
        self._size += len(content)

    def fail(self, recording: Input) -> None:
        """Its empty line is made at the end."""

    def _put_in_order(self) -> None:
        named = [each.source for each in self._inputs]
        earlier = list(self._written.keys() - set(named))
        earlier.sort(key=lambda source: self._places[self._written[source].digest])
        with self._path.open("rb") as file:

            def line(source: str) -> str:
                if source not in self._written:
                    return "\n" * self._lines_up
                offset, length = self._places[self._written[source].digest]
                file.seek(offset)
                return file.read(length).decode()

            write_text(self._path, map(line, (*earlier, *named)))


class Folder(Output):
    """A file for each recording."""

    def __init__(self, inputs: Sequence[Input], folder: Path, ending: str, overwrite: bool, settings: str) -> None:
        super().__init__(inputs, False)
        self._folder, self._ending, self._overwrite, self._settings = folder, ending, overwrite, settings
        self._history: dict[str, list[Written]] = defaultdict(list)  # by output, in any case of letters
        self._outputs: dict[str, str] = {}  # by source
        self._claimed: set[str] = set()
        self._stems = Counter(str(each.name.with_suffix("")).casefold() for each in inputs)

    def opened(self) -> nullcontext[None]:  # type: ignore[override]
        check_writable(self._folder)
        for written in read_ledger(self._folder / LEDGER):
            if written.output.endswith(self._ending) and Path(written.output).parts[0] not in ("/", ".."):
                self._history[written.output.casefold()].append(written)
                self._outputs[written.source] = written.output
        self._outputs = {source: name for source, name in self._outputs.items() if self._last(name).source == source}
        return nullcontext()

    def _last(self, output: str) -> Written:
        return self._history[output.casefold()][-1]

    def _output(self, recording: Input) -> str:
        """A name stays with its recording, whatever comes later."""
        if recording.source not in self._outputs:
            name, stem = recording.name, recording.name.with_suffix("")
            unique = name.with_name(f"{short_name(stem)}-{text_digest(os.fsencode(recording.source))[:8]}")
            choices = [stem] * (self._stems[str(stem).casefold()] == 1) + [name, unique]

            def is_free(output: str) -> bool:
                if output.casefold() in self._claimed or len(os.fsencode(Path(output).name)) > _LONGEST_NAME:
                    return False
                if not (self._history.get(output.casefold()) and (self._folder / output).exists()):
                    return True
                last = self._last(output)
                moved = last.version == recording.version and not os.path.exists(last.source)  # noqa: PTH110
                return moved or (self._overwrite and last.source not in sources)

            sources = {each.source for each in self._inputs} if self._overwrite and self._history else set()
            outputs = [f"{each}{self._ending}" for each in choices]
            self._outputs[recording.source] = next(filter(is_free, outputs), outputs[-1])
            self._claimed.add(self._outputs[recording.source].casefold())
        return self._outputs[recording.source]

    def is_done(self, recording: Input) -> bool:
        path = self._folder / (output := self._output(recording))
        _check_replaceable(path, True, [recording])
        if self._overwrite or not path.is_file():
            return False
        if not (history := self._history.get(output.casefold())):
            raise InputError(f"{path} already exists, and was not written here. Move it, or pass --overwrite.")
        last, digest = history[-1], text_digest(path.read_bytes())
        is_edited, is_same = all(each.digest != digest for each in history), last.version == recording.version != ""
        if is_edited and not is_same:
            raise InputError(f"{path} was edited, and its recording has changed. Move it, or pass --overwrite.")
        if is_same and not is_edited and last.settings != self._settings:
            raise InputError(f"{path} was written with another model or other options. Pass --overwrite to replace it.")
        return is_same and (is_edited or (last.complete and last.digest == digest))

    def write(self, recording: Input, text: str, complete: bool) -> None:
        path, digest = self._folder / (output := self._output(recording)), text_digest(_encoded(text))
        path.parent.mkdir(parents=True, exist_ok=True)
        with sole_writer_of(path):
            if not self.is_done(recording):  # it may have been edited, or written by another run, meanwhile
                written = Written(recording.source, recording.version, self._settings, output, digest, complete)
                add_to_ledger(self._folder / LEDGER, written)
                write_text(path, text)
                self._history[output.casefold()].append(written)

    def fail(self, recording: Input) -> None:
        """It gets no file."""


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _check_replaceable(path: Path, overwrite: bool, inputs: Sequence[Input]) -> None:
    check_output_file(path, overwrite, (each.audio for each in inputs if isinstance(each.audio, Path)))
    check_not_media(path)
