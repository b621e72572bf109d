"""A run's folder, and the record that lets the same command, and no other, carry on in it."""

import dataclasses
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import filelock
import xxhash

from eld_jax import hosts
from eld_jax.errors import InputError, reading
from eld_jax.files import hold, is_vacant, read_versioned, write_atomically
from eld_jax.scorers import storage
from eld_jax.sources.base import Source
from train_scorer.checkpoints import has_checkpoint
from train_scorer.config import TrainConfig
from train_scorer.pixel_cache import Contents, group_of, write_cache

FORMAT_VERSION = 1


class RunFolder:
    def __init__(self, path: Path):
        self.path = path
        self.record = path / "run.json"
        self.cache = path / "decoded"
        self.lessons = self.cache / "lessons"
        self.checkpoints = path / "checkpoints"
        self.logs = path / "logs"
        self.report = path / "report.html"

    @property
    def is_finished(self) -> bool:
        return (self.path / storage.DESCRIPTION).is_file()

    @property
    def has_progress(self) -> bool:
        return self.is_finished or has_checkpoint(self.checkpoints)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder, if it is new, empty or a run's."""
        if not is_vacant(self.path) and not self.record.is_file():
            raise InputError(f"{self.path} is neither empty nor a run; choose another output")
        self._read()
        is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        advice = "; for one run on several hosts, add --distributed"
        with ExitStack() as at_end:
            if hosts.is_first():
                if is_new:
                    at_end.callback(self._remove_if_vacant)
                at_end.enter_context(hold(self.path, advice))
                at_end.callback(self._tidy)
            yield

    def prepare(
        self, config: TrainConfig, sources: Mapping[str, Source], teacher: str | None
    ) -> dict[str, Contents]:
        """Decode each source, by its role, unless that is done. Refuses a changed job."""
        with self.preparing():
            stored = self._read()
            settings = config.settings() | {"group": group_of(sources["data"]), "teacher": teacher}
            if self.has_progress:
                self._refuse(_changed_settings(stored["settings"], settings))
            elif stored["settings"] != settings:
                stored = {"settings": settings, "sources": {}}
                self._write(stored)
                shutil.rmtree(self.cache, ignore_errors=True)

            now = {
                role: self._decode(source, stored["sources"].get(role), config)
                for role, source in sources.items()
            }
            if self.has_progress:
                self._refuse(_changed_sources(stored["sources"], now))
            if now != stored["sources"]:
                self._write({"settings": settings, "sources": now})
        return {role: Contents(**each["contents"]) for role, each in now.items()}

    def preparing(self) -> filelock.BaseFileLock:
        """Whichever host comes first does the work, and every host meets any refusal itself."""
        return filelock.FileLock(self.path / ".preparing.lock")

    def _decode(
        self, source: Source, stored: dict[str, Any] | None, config: TrainConfig
    ) -> dict[str, Any]:
        """Files that were moved or touched are decoded again, and then judged by their pixels."""
        listing = _listing(source)
        if listing and stored and stored["listing"] == listing:
            contents = Contents(**stored["contents"])
            if self.is_finished or contents.is_cached(self.cache, config.preprocessing):
                return stored
        contents = write_cache(source, config.preprocessing, self.cache)
        return {"name": source.title, "listing": listing, "contents": dataclasses.asdict(contents)}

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
            stored = (Contents(**each["contents"]) for each in self._read()["sources"].values())
            in_use = {path for contents in stored for path in contents.files(self.cache)}
            for path in set(self.cache.glob("*")) - in_use - {self.lessons}:
                path.unlink()

    def _remove_if_vacant(self) -> None:
        if is_vacant(self.path):
            shutil.rmtree(self.path, ignore_errors=True)

    def _read(self) -> dict[str, Any]:
        if not self.record.exists():
            return {"settings": None, "sources": {}}
        with reading(self.record):
            stored = read_versioned(self.record, FORMAT_VERSION)
            return {"settings": stored["settings"], "sources": stored["sources"]}

    def _write(self, record: dict[str, Any]) -> None:
        versioned = {"format_version": FORMAT_VERSION, **record}
        write_atomically(self.record, json.dumps(versioned, indent=2).encode())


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


def _changed_sources(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    def describe(source: dict[str, Any] | None) -> str:
        return f"{source['contents']['images']:,} images of {source['name']}" if source else "none"

    changes = []
    for role in {**before, **now}:
        old, new = before.get(role), now.get(role)
        if old and new and old["contents"] == new["contents"]:
            continue
        if describe(old) == describe(new):
            changes.append(f"the {role} ({describe(new)}) has other pixels, groups or order")
        else:
            changes.append(f"the {role} was {describe(old)}, and is now {describe(new)}")
    return changes
