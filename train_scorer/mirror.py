"""A run in a bucket is worked on in a local folder, and what must last is copied to the bucket."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from eld_jax.files.remote import RemotePath
from eld_jax.files.sending import fetch, names_below, send, unlink_all

CHECKPOINTS, LOGS = "checkpoints", "logs"

# Orbax's own file. It is sent last and removed first, so a checkpoint that has it is whole.
_MARK = "_CHECKPOINT_METADATA"


@dataclass(frozen=True)
class Mirror:
    remote: RemotePath
    local: Path

    def steps(self) -> list[int]:
        marks = (self.remote / CHECKPOINTS).glob(f"*/{_MARK}")
        return sorted(int(each.parent.name) for each in marks if each.parent.name.isdigit())

    def fetch_checkpoint(self) -> None:
        """What lies here may be ahead of the bucket, or of an earlier run at that URL."""
        for name in (CHECKPOINTS, LOGS):
            shutil.rmtree(self.local / name, ignore_errors=True)
        for step in self.steps()[-1:]:
            fetch(self.remote / CHECKPOINTS / str(step), self.local / CHECKPOINTS / str(step))

    def send_checkpoint(self, step: int) -> None:
        """With the logs. The bucket is left with the steps that Orbax has kept here."""
        for name in names_below(self.local / LOGS):
            (self.remote / LOGS / name).write((self.local / LOGS / name).read_bytes())
        local, remote = self.local / CHECKPOINTS, self.remote / CHECKPOINTS
        kept = names_below(local)
        own = [name for name in kept if name.startswith(f"{step}/")]
        send(local, remote, (name for name in own if not _is_mark(name)))
        send(local, remote, filter(_is_mark, own))
        spent = set(remote.find()[1]).difference(kept)
        unlink_all(remote, filter(_is_mark, spent))
        unlink_all(remote, (name for name in spent if not _is_mark(name)))


def _is_mark(name: str) -> bool:
    return name.partition("/")[2] == _MARK
