"""Where each model of an evaluation runs, and with which settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from whisperq.checkpoint import Checkpoint
from whisperq.checkpoint.schemes import Scheme
from whisperq.checkpoint.shape import Shape
from whisperq.errors import InputError
from whisperq.evaluation.variants import Spec, names_of
from whisperq.files import PathLike
from whisperq.machine import default_threads
from whisperq.progress import log
from whisperq.runtimes.capacity import check_holds, holds
from whisperq.runtimes.drafts import with_draft
from whisperq.runtimes.settings import RUNTIMES, Settings, choose_settings, runtime_named


@dataclass(frozen=True)
class Placement:
    runtimes: tuple[str, ...]  # none: each model's default
    device: str | None
    threads: int | None
    fold: int | None
    draft: PathLike | None
    draft_fold: int | None
    batch_size: int
    runtime_python: PathLike | None
    usual_fold: int | None = None  # where none was asked for, and the runtime can

    @classmethod
    def of(cls, runtime: str | Sequence[str] | None, *settings: object, usual_fold: int | None = None) -> "Placement":
        names = tuple(
            dict.fromkeys(name.strip() for name in (runtime.split(",") if isinstance(runtime, str) else runtime or ()))
        )
        for name in names:
            runtime_named(name)
        return cls(names, *settings, usual_fold=usual_fold)  # type: ignore[arg-type,misc]

    def can_hold(self, name: str, schemes: Mapping[str, Scheme], shape: Shape) -> bool:
        if self.runtimes and not any(holds(runtime, schemes, shape) for runtime in self.runtimes):
            log.info("%s is left out, since %s cannot hold it.", name, " and ".join(self.runtimes))
            return False
        return True

    def check_holds(self, name: str, schemes: Mapping[str, Scheme], shape: Shape) -> None:
        if self.runtimes and not any(holds(runtime, schemes, shape) for runtime in self.runtimes):
            check_holds(self.runtimes[0], name, schemes, shape)

    def place(self, specs: Sequence[Spec]) -> tuple[list[Spec], list[Settings]]:
        """With several runtimes, a checkpoint that names none goes into each that can hold it."""
        placed: list[Spec] = []
        for runtime in self.runtimes or [None]:
            first = runtime in (None, *self.runtimes[:1])
            for index, (name, spec) in enumerate(zip(names_of(specs), specs, strict=True)):
                model = spec.model
                if spec.runtime or not isinstance(model, Checkpoint) or model.export_target:
                    placed += [spec] * first
                    continue
                self.check_holds(model.name, model.weights.schemes, model.shape)
                if runtime and not holds(runtime, model.weights.schemes, model.shape):
                    log.info("%s has no row in %s, which cannot hold it.", name, runtime)
                elif first:
                    placed.append(replace(spec, runtime=runtime))
                else:
                    placed.append(replace(spec, name=f"{name}-{runtime}", runtime=runtime, candidate=index > 0))
        return placed, [self._settings(spec) for spec in placed]

    def _settings(self, spec: Spec) -> Settings:
        model = spec.model
        if not isinstance(model, Checkpoint):
            if (self.fold and self.fold > 1) or self.draft is not None:
                raise InputError("A server cannot fold the padding, or take a draft. Drop --fold and --draft.")
            return Settings("server", "remote", self.threads or default_threads())
        runtime = spec.runtime or model.export_target

        def left_out(ability: str) -> bool:
            """Where this runtime lacks it, and another that was asked for has it."""
            able = [name for name in self.runtimes if getattr(RUNTIMES[name], ability)]
            return bool(able) and runtime in RUNTIMES and not getattr(RUNTIMES[str(runtime)], ability)

        settings = choose_settings(
            model,
            runtime,
            self.device,
            self.threads,
            None if left_out("folds") else self.fold,
            batch_size=self.batch_size,
            quantization=spec.quantization,
            runtime_python=self.runtime_python,
            timed=True,
        )
        if settings.runtime == "vllm":
            settings.module.installed_versions(settings)  # refuses a missing one before the audio is checked
        if self.fold is None and RUNTIMES[settings.runtime].folds:
            settings = replace(settings, fold=self.usual_fold)
        return settings if left_out("drafts") else with_draft(model, settings, self.draft, self.draft_fold)
