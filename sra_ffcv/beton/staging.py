"""Keeps unfinished output apart, and puts it under its final names only when all of it is on disk."""

import contextlib
import errno
import fcntl
import itertools
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from sra_ffcv.beton import sidecar
from sra_ffcv.errors import InputError


class Staging:
    """A hidden, locked folder beside the output. What a killed run left there is cleared by the next."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder = folder
        self._area = folder / f".{name}.partial"
        self._plan = self._area / "plan"
        self._scratch_numbers = itertools.count()

    def __enter__(self) -> Staging:
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"{self.folder} is a file, where a folder is needed")
        self._made = [folder for folder in (self.folder, *self.folder.parents) if not folder.exists()]
        self._area.mkdir(parents=True, exist_ok=True)
        # Opened for writing, because NFS grants no exclusive lock otherwise.
        self._lock = (self._area / "lock").open("ab")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise InputError(f"another conversion is writing to {self.folder}. Wait for it to end") from None
        except OSError:
            pass  # Some cluster file systems have no locks at all.
        self._carry_out_plan()
        for leftover in self._area.glob("*.tmp"):
            leftover.unlink()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._lock:
            self._carry_out_plan()
            shutil.rmtree(self._area, ignore_errors=True)
        # NFS keeps the area while the lock is open. No folder goes unless it is empty.
        for folder in (self._area, *self._made):
            with contextlib.suppress(OSError):
                folder.rmdir()
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(error.errno, f"{error.strerror} in {self.folder}. Nothing was replaced") from None

    def check_replaceable(self, betons: Sequence[Path], overwrite: bool, option: str) -> None:
        for beton in betons:
            described = sidecar.beside(beton)
            for path in (beton, described):
                if path.is_dir():
                    raise InputError(f"{path} is a folder, where a file must be written")
            if described.exists() and not sidecar.is_sidecar(described):
                raise InputError(
                    f"{described} exists and is not a sidecar. Move it, or write to another folder"
                )
            for path in (beton, described):
                if path.exists() and not overwrite:
                    raise InputError(f"{path} exists. Pass {option} to replace it")

    def draft(self, final: Path) -> Path:
        """Where the file is written before `publish`."""
        return self._area / f"{final.name}.tmp"

    def scratch(self) -> Path:
        return self._area / f"scratch-{next(self._scratch_numbers)}.tmp"

    def publish(self, betons: Sequence[Path], remove: Sequence[Path] = ()) -> None:
        """Move the drafts into place, and remove the betons that would not belong with them."""
        # Sidecars go first and the first beton last. Until the end, that beton then has another run's
        # sidecar or is absent, so a half-made swap cannot be mistaken for a whole one.
        steps = [("move", sidecar.beside(beton).name) for beton in betons]
        steps += [("remove", path.name) for beton in remove for path in (beton, sidecar.beside(beton))]
        steps += [("move", beton.name) for beton in reversed(betons)]
        self.draft(self._plan).write_text(json.dumps(steps))
        for draft in [self._plan, *(self.folder / name for action, name in steps if action == "move")]:
            _sync(self.draft(draft))
        self.draft(self._plan).replace(self._plan)
        self._carry_out_plan()

    def _carry_out_plan(self) -> None:
        """Safe to repeat, so a run that is stopped between two renames is completed by the next."""
        if not self._plan.exists():
            return
        steps = [(action, self.folder / name) for action, name in json.loads(self._plan.read_text())]
        with contextlib.ExitStack() as earlier:
            # Freeing a large file takes seconds. Held open, it is freed after the last rename.
            for _, path in steps:
                with contextlib.suppress(OSError):
                    earlier.enter_context(path.open("rb"))
            for action, path in steps:
                if action == "remove":
                    path.unlink(missing_ok=True)
                elif self.draft(path).exists():
                    self.draft(path).replace(path)
            _sync(self.folder)
            self._plan.unlink()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
