"""The two newest checkpoints of a run."""

import sys
import zipfile
from pathlib import Path
from typing import Any

import torch

from sra_ffcv.errors import InputError
from sra_ffcv.training.run_folder import FORMAT, check_format, replacing


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.latest = folder / "checkpoint.pt"
        self.previous = folder / "checkpoint-previous.pt"
        self._latest_is_whole = False

    def load(self) -> dict[str, Any] | None:
        """The newest whole checkpoint, or None if the run has written none."""
        found = [path for path in (self.latest, self.previous) if path.exists()]
        for path in found:
            if (content := _read(path)) is not None:
                check_format(content, path)
                self._latest_is_whole = path == self.latest
                if not self._latest_is_whole:
                    problem = "damaged" if self.latest in found else "missing"
                    print(f"{self.latest} is {problem}: falling back to {path.name}", file=sys.stderr)
                return content
        if found:
            raise InputError(f"every checkpoint in {self.latest.parent} is damaged. Choose another --out")
        return None

    def save(self, content: dict[str, Any]) -> None:
        # A damaged checkpoint must not take the place of the whole one before it.
        save_tensors(
            {"format": FORMAT, **content}, self.latest, self.previous if self._latest_is_whole else None
        )
        self._latest_is_whole = True


def save_tensors(content: dict[str, Any], path: Path, keep_as: Path | None = None) -> None:
    try:
        with replacing(path, keep_as) as file:
            torch.save(content, file)
    except (OSError, RuntimeError) as error:
        # When a write fails, torch's own error on closing the archive hides the system's.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise OSError(
            cause.errno, f"cannot write {path}: {cause.strerror}. Earlier files are intact"
        ) from None


def _read(path: Path) -> dict[str, Any] | None:
    with path.open("rb") as file:
        try:
            # torch writes checksums but does not read them, and would load flipped bits as weights.
            with zipfile.ZipFile(file) as archive:
                if archive.testzip() is not None:
                    return None
            file.seek(0)
            return dict(torch.load(file, map_location="cpu", weights_only=True))
        except MemoryError:
            raise
        except Exception:  # A damaged archive raises errors of many kinds.
            return None
