"""A run's folder, and the record that lets the same command, and no other, carry on in it."""

import dataclasses
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import filelock
import msgspec
import xxhash

from eld_jax.errors import InputError, reading
from eld_jax.files.descriptions import Versioned, read_versioned, write_json
from eld_jax.files.filling import is_vacant
from eld_jax.files.holding import hold
from eld_jax.files.locations import Location, workspace
from eld_jax.measures.scorers.description import DESCRIPTION, RENAMED_SINCE_FORMAT_1, RUN_RECORD
from eld_jax.models.conv_student import ConvStudentConfig
from eld_jax.models.patch_student import PatchStudentConfig
from eld_jax.pipeline import hosts
from eld_jax.sources.base import Source
from train_scorer.config import TrainConfig
from train_scorer.data.pixel_cache import Contents, group_of, write_cache
from train_scorer.loop.checkpoints import has_checkpoint
from train_scorer.mirror import CHECKPOINTS, LOGS, Mirror
from train_scorer.presets import make_config

FORMAT_VERSION = 2


class _Decoded(msgspec.Struct, frozen=True):
    """`listing` is a hash of the source's files."""

    name: str
    listing: str | None
    contents: Contents


class _Record(Versioned, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    settings: dict[str, Any]
    sources: dict[str, _Decoded]

    @property
    def job(self) -> object:
        return self.settings, {role: each.contents for role, each in self.sources.items()}

    def migrated(self) -> "_Record":
        if self.format_version > 1:
            return self
        model = RENAMED_SINCE_FORMAT_1.get(self.settings["model"], self.settings["model"])
        return _Record(settings=self.settings | {"model": model}, sources=self.sources)


class RunFolder:
    """`path` is the run, and `work` is where this host works on it: the same, but for a bucket."""

    def __init__(self, path: Location):
        self.path, self.work = path, workspace(path)
        self.record = self.work / RUN_RECORD
        self.cache = self.work / "decoded"
        self.lessons = self.cache / "lessons"
        self.checkpoints = self.work / CHECKPOINTS
        self.logs = self.work / LOGS

    @property
    def mirror(self) -> Mirror | None:
        return None if isinstance(self.path, Path) else Mirror(self.path, self.work)

    @property
    def report(self) -> Location:
        return self.path / "report.html"

    @property
    def is_finished(self) -> bool:
        return (self.path / DESCRIPTION).is_file()

    @property
    def has_progress(self) -> bool:
        if self.is_finished:
            return True
        return bool(self.mirror.steps()) if self.mirror else has_checkpoint(self.checkpoints)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder, if it is new, empty or a run's."""
        if not is_vacant(self.path) and not (self.path / RUN_RECORD).is_file():
            raise InputError(f"{self.path} is neither empty nor a run; choose another output")
        _read(self.path / RUN_RECORD)
        is_new = not self.work.exists()
        self.work.mkdir(parents=True, exist_ok=True)
        with ExitStack() as at_end:
            if hosts.is_first():
                if is_new:
                    at_end.callback(self._remove_if_vacant)
                self.path = at_end.enter_context(hold(self.path, hosts.JOINING_ADVICE))
                at_end.callback(self._tidy)
            if self.mirror and self.has_progress:
                self._take_record()
            yield
        if self.mirror:
            hosts.wait_for_all("done")  # Some may share this machine.
            shutil.rmtree(self.work, ignore_errors=True)

    def _take_record(self) -> None:
        """What this host has decoded may be of an earlier run at the same URL."""
        with self.preparing():
            if (stored := _read(self.path / RUN_RECORD)).job != self._read().job:
                shutil.rmtree(self.cache, ignore_errors=True)
                write_json(self.record, stored)

    def as_begun(self, config: TrainConfig) -> TrainConfig:
        """A student that was begun in format 1 goes on with that format's network and recipe."""
        stored = self._read().settings
        is_student = isinstance(config.model, PatchStudentConfig)
        if not (is_student and self.has_progress and stored["model"] == "distilled-conv"):
            return config
        usual, given = make_config(model="distilled").settings(), config.settings()
        first = dataclasses.replace(config, model=ConvStudentConfig())
        names = first.settings().keys() - {"model"}
        return first.override({k: stored[k] if given[k] == usual[k] else given[k] for k in names})

    def prepare(
        self, config: TrainConfig, sources: Mapping[str, Source], teacher: str | None
    ) -> dict[str, Contents]:
        """Decode each source, by its role, unless that is done. Refuses a changed job."""
        with self.preparing():
            stored = self._read()
            settings = config.settings() | {"group": group_of(sources["data"]), "teacher": teacher}
            if self.has_progress:
                self._refuse(_changed_settings(stored.settings, settings))
            elif stored.settings != settings:
                write_json(self.record, stored := _Record(settings=settings, sources={}))
                shutil.rmtree(self.cache, ignore_errors=True)

            gives_reference = "reference" if "reference" in sources else "data"
            now = {
                role: self._decode(
                    source, stored.sources.get(role), config, role == gives_reference
                )
                for role, source in sources.items()
            }
            if self.has_progress:
                self._refuse(_changed_sources(stored.sources, now))
            elif _changed_sources(stored.sources, now):
                shutil.rmtree(self.lessons, ignore_errors=True)
            if now != stored.sources:
                write_json(self.record, _Record(settings=settings, sources=now))
            if self.mirror and hosts.is_first() and not self.is_finished:
                write_json(self.path / RUN_RECORD, self._read())
        return {role: each.contents for role, each in now.items()}

    def preparing(self) -> filelock.BaseFileLock:
        """Whichever host comes first does the work, and every host meets any refusal itself."""
        return filelock.FileLock(self.work / ".preparing.lock")

    def _decode(
        self, source: Source, stored: _Decoded | None, config: TrainConfig, is_reference: bool
    ) -> _Decoded:
        """Files that were moved or touched are decoded again, and then judged by their pixels."""
        listing = _listing(source)
        if (
            stored
            and listing
            and stored.listing == listing
            and (
                self.is_finished
                or stored.contents.is_cached(
                    self.cache, config.preprocessing, with_views=is_reference
                )
            )
        ):
            return stored
        return _Decoded(
            source.title,
            listing,
            write_cache(source, config.preprocessing, self.cache, with_views=is_reference),
        )

    def _refuse(self, changes: list[str]) -> None:
        if changes:
            raise InputError(
                f"{self.path} holds another run: {'; '.join(changes)}. "
                "Repeat its command, or choose another output"
            )

    def _tidy(self) -> None:
        """Decoded images stay only for a resume, and a run that never began leaves nothing."""
        if not self.record.exists():
            return
        if not (self.checkpoints.exists() or self.is_finished or self.lessons.exists()):
            shutil.rmtree(self.cache, ignore_errors=True)
            self.record.unlink()
        elif self.is_finished:
            shutil.rmtree(self.cache, ignore_errors=True)
        else:
            stored = (each.contents for each in self._read().sources.values())
            in_use = {path for contents in stored for path in contents.files(self.cache)}
            for path in set(self.cache.glob("*")) - in_use - {self.lessons}:
                path.unlink()

    def _remove_if_vacant(self) -> None:
        if is_vacant(self.work):
            shutil.rmtree(self.work, ignore_errors=True)

    def _read(self) -> _Record:
        return _read(self.record)


def _read(record: Location) -> _Record:
    if not record.exists():
        return _Record(settings={"model": None}, sources={})
    with reading(record):
        return read_versioned(record, _Record, FORMAT_VERSION).migrated()


def _listing(source: Source) -> str | None:
    """A hash of the files' names, sizes and times. Images in memory have none."""
    if source.stored is None:
        return None
    digest = xxhash.xxh3_128(repr((source.stored.paths, source.options)).encode())
    for file in source.stored.files():
        digest.update(repr(tuple(file)).encode())
    return digest.hexdigest()


def _changed_settings(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    names = ["model"] if before["model"] != now["model"] else now
    return [
        f"{name} was {before.get(name)}, and is now {now[name]}"
        for name in names
        if before.get(name) != now[name]
    ]


def _changed_sources(before: Mapping[str, _Decoded], now: Mapping[str, _Decoded]) -> list[str]:
    def describe(source: _Decoded | None) -> str:
        return f"{source.contents.images:,} images of {source.name}" if source else "none"

    changes = []
    for role in {**before, **now}:
        old, new = before.get(role), now.get(role)
        if old and new and old.contents == new.contents:
            continue
        if describe(old) == describe(new):
            changes.append(f"the {role} ({describe(new)}) has other pixels, groups or order")
        else:
            changes.append(f"the {role} was {describe(old)}, and is now {describe(new)}")
    return changes
