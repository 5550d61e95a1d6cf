"""Kills, full disks and crashed workers."""

import os
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from beton.builders import Conversion, contents, encoded, photo, pictures, save, tarred

from sra_ffcv.beton import pool
from sra_ffcv.beton.convert import convert
from sra_ffcv.beton.reader import Beton
from sra_ffcv.beton.staging import Staging
from sra_ffcv.errors import InputError

EARLIER = pictures("train/a/1.png", "train/b/1.png", "val/a/1.png")
LATER = pictures("train/x/1.png", "train/y/1.png", "train/y/2.png", "val/y/1.png", start=5)
WITH_PROCESSES = """
import signal, sys
from sra_ffcv.beton import convert, pool
from sra_ffcv.cli import main
pool.PROCESSES_FROM = 0
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts background jobs with it ignored.
print(flush=True)
main(sys.argv[1:])
"""


@pytest.fixture
def out(tmp_path):
    return Conversion(tmp_path, EARLIER).out


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    files = [encoded(photo(seed, 300, 400), "JPEG") for seed in range(7)]
    named = {f"{'train' if at % 5 else 'val'}/{at % 3}/{at}.jpg": files[at % 7] for at in range(400)}
    return save(tmp_path_factory.mktemp("photos"), named)


def published(folder):
    return {name: data for name, data in contents(folder).items() if not name.startswith(".")}


def start(source, out, workers=1):
    command = [sys.executable, "-c", WITH_PROCESSES, "convert", source, out, "--overwrite", "--quiet"]
    process = psutil.Popen([*command, f"--workers={workers}"], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.readline()
    return process


def workers_of(process):
    while not (workers := process.children()):
        assert process.poll() is None
        time.sleep(0.002)
    return workers


def test_kills_at_random_moments(tmp_path, out, photos):
    earlier, began = published(out), time.monotonic()
    convert(photos, tmp_path / "whole", workers=1, progress=False)
    seconds, whole = time.monotonic() - began, published(tmp_path / "whole")
    moments = random.Random(0)
    for _ in range(10):
        process = start(photos, out)
        time.sleep(moments.uniform(0, seconds))
        process.kill()
        process.communicate()
        assert all(data in (earlier[name], whole[name]) for name, data in published(out).items())
        with Staging(out, "convert"):
            assert published(out) in (earlier, whole)
        save(out, earlier)


@pytest.mark.parametrize("renames", range(5))
def test_a_kill_between_any_two_renames_is_noticed_and_mended(tmp_path, out, monkeypatch, renames):
    earlier, later = published(out), published(Conversion(tmp_path / "later", LATER).out)
    allowed, replace = iter(range(renames)), Path.replace

    def until_killed(path, target):
        if next(allowed, None) is None:
            raise SystemExit
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", until_killed)
        convert(tmp_path / "later/source", out, overwrite=True, progress=False)
    if published(out) != earlier:
        with pytest.raises(InputError, match="sidecar of another conversion"):
            Beton(out / "train.beton")
    with pytest.raises(InputError, match="--overwrite"):
        convert(tmp_path / "later/source", out, progress=False)
    assert contents(out) == (later if renames else earlier)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("room", [0, 100, 3000])
def test_a_full_disk(tmp_path, out, room, packed):
    source = save(tmp_path / "later", {"a.tgz": tarred(LATER, "gz")} if packed else LATER)
    earlier, limits = contents(out), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="Nothing was replaced"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            convert(source, out, overwrite=True, progress=False)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(out) == earlier


def test_a_crashed_worker(out, photos):
    earlier, process = contents(out), start(photos, out, workers=2)
    workers_of(process)[0].kill()
    assert b"error: a worker died" in process.communicate()[1]
    assert contents(out) == earlier


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_worker_behind(out, photos, number):
    earlier, process = contents(out), start(photos, out, workers=2)
    workers_of(process)
    process.send_signal(number)
    # The workers share the pipe for errors, so it ends only once they have.
    assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode
    assert (published if number == signal.SIGKILL else contents)(out) == earlier


def test_the_bytes_do_not_depend_on_the_workers(tmp_path, photos, monkeypatch):
    monkeypatch.setattr(pool, "_CHUNK_SAMPLES", 7)
    results = []
    for at, (workers, processes_from) in enumerate([(1, 0), (5, 10**9), (2, 0)]):
        monkeypatch.setattr(pool, "PROCESSES_FROM", processes_from)
        convert(photos, tmp_path / str(at), per_class=20, workers=workers, progress=False)
        results.append(contents(tmp_path / str(at)))
    assert results[0] == results[1] == results[2]


def test_output_is_replaced_only_on_request(tmp_path, out):
    earlier, source = contents(out), save(tmp_path / "later", pictures("x/1.png", "y/1.png"))
    with pytest.raises(InputError, match=r"train\.beton exists\. Pass --overwrite"):
        convert(source, out, progress=False)
    assert contents(out) == earlier
    assert "Removed the earlier val.beton" in convert(source, out, overwrite=True, progress=False).notes[-1]
    assert contents(out).keys() == {"train.beton", "train.json"}


def test_only_sidecars_are_replaced(tmp_path, out):
    os.truncate(out / "train.json", 30)
    Conversion(tmp_path, overwrite=True)
    (out / "train.json").write_text('{"annotations": []}')
    with pytest.raises(InputError, match=r"train\.json exists and is not a sidecar"):
        Conversion(tmp_path, overwrite=True)
    assert (out / "train.json").read_text() == '{"annotations": []}'


def test_two_conversions_cannot_share_a_folder(tmp_path, out):
    with Staging(out, "convert") as first:
        (draft := first.scratch()).write_text("unfinished")
        with pytest.raises(InputError, match="another conversion is writing"):
            Conversion(tmp_path, overwrite=True)
        assert draft.exists()
