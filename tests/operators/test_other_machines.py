"""The kernels on other CPUs, and their cache on clusters."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sra_ffcv

EVERY_OPERATOR = """
import sys, numpy as np, sra_ffcv
images = np.random.default_rng(0).integers(20, 230, size=(160, 37, 71, 3), dtype=np.uint8)
layers = np.arange(160)[:, None] % 16, np.linspace(-1, 1, 160)[:, None]
result = sra_ffcv.apply_operators(images, *layers)
"""
ONE_OPERATOR = """
import numpy as np, sra_ffcv
invert = sra_ffcv.Policy(1, operators=["Invert"])
print(invert.apply(np.zeros((2, 4, 4, 3), np.uint8), np.zeros(2, np.uint64)).min())
"""
AVX2 = "+avx,+avx2,+fma,+bmi,+bmi2,+sse4.1,+sse4.2,+ssse3,+sse3,+popcnt"


def python(code, folder=None, **environment):
    command, pipe = [sys.executable, "-c", code], subprocess.PIPE
    return subprocess.Popen(command, env={**os.environ, **environment}, cwd=folder, stdout=pipe, stderr=pipe)


@pytest.mark.skipif(" avx2 " not in Path("/proc/cpuinfo").read_text(), reason="needs AVX2")
@pytest.mark.parametrize(("cpu", "features"), [("haswell", AVX2), ("generic", "")], ids=["avx2", "generic"])
def test_other_cpus_give_the_same_pixels(cpu, features):
    code = EVERY_OPERATOR + "sys.stdout.buffer.write(result.data)"
    child, here = python(code, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features), {}
    exec(EVERY_OPERATOR, here)
    pixels, errors = child.communicate()
    assert pixels == here["result"].tobytes(), errors.decode()


FOR_ARM = r"""
import re, numba, llvmlite.binding as llvm
from sra_ffcv.kernels.frame import KERNEL
from sra_ffcv.policy.operators import TABLE
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
arm = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine("neoverse-n1")
for name, operator in TABLE.items():
    if operator.kernel:
        module = llvm.parse_assembly(numba.cfunc(KERNEL, error_model="numpy")(operator.kernel).inspect_llvm())
        module.triple, module.data_layout = arm.triple, str(arm.target_data)
        print(name, bool(re.search(r"v\d+\.(16b|8h)", arm.emit_assembly(module))))
"""


def test_every_operator_compiles_to_arm_vector_code():
    output, errors = python(FOR_ARM, NUMBA_CPU_NAME="generic").communicate()
    assert output.count(b"True") == len(sra_ffcv.OPERATORS) - 1, errors.decode()


def test_eight_ranks_fill_one_cache_at_once(tmp_path):
    ranks = [python(ONE_OPERATOR, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(8)]
    outputs = [rank.communicate() for rank in ranks]
    assert [output for output, _ in outputs] == [b"255\n"] * 8
    assert any(b"compiling" in errors for _, errors in outputs)
    assert python(ONE_OPERATOR, NUMBA_CACHE_DIR=str(tmp_path)).communicate() == (b"255\n", b"")


def test_an_install_and_a_home_that_cannot_be_written(tmp_path):
    package = tmp_path / "sra_ffcv"
    shutil.copytree(Path(sra_ffcv.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # Root ignores permissions, but nobody can make a folder where a file is.
    for folder in [path for path in package.rglob("") if path.is_dir()]:
        (folder / "__pycache__").touch()
    blocked = str(package / "__pycache__")
    nowhere = {"HOME": blocked, "XDG_CACHE_HOME": blocked, "NUMBA_CACHE_DIR": ""}
    assert python(ONE_OPERATOR, tmp_path, **nowhere).communicate()[0] == b"255\n"
    assert not list(tmp_path.rglob("*.nbi"))
