"""One x86-64 build runs on every x86-64 CPU: wide instructions stay inside their own modules."""

import os
import platform
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from hingemix._compute.native import LEVELS

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux on x86-64"
)

# Every instruction that AVX brought has a name that starts with v, or with k for AVX-512's masks.
AVX = re.compile(r":\t[vk]\w+.*")
AVX512 = re.compile(r".*(%zmm|%k[0-7]|%[xy]mm(1[6-9]|[23]\d)|vpdp).*")


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def assembly(module):
    spec = find_spec(f"hingemix._compute.{module}") or pytest.skip(f"{module} was not built")
    command = [tool("objdump"), "--disassemble", "--no-show-raw-insn", spec.origin]
    return subprocess.check_output(command, text=True)


@pytest.mark.parametrize(
    ("module", "has_avx", "has_avx512"),
    [
        ("_cpu", False, False),
        ("_native_baseline", False, False),
        ("_native_avx2", True, False),
        ("_native_avx512", True, True),
    ],
)
def test_each_module_holds_only_its_own_instructions(module, has_avx, has_avx512):
    wide = set(AVX.findall(assembly(module)))
    assert bool(wide) == has_avx
    assert any(map(AVX512.match, wide)) == has_avx512


@pytest.mark.parametrize(
    ("cpu", "expected"),
    [
        ("Nehalem", "baseline"),
        ("SandyBridge", "baseline"),
        ("Haswell,-fma", "baseline"),
        ("Haswell,-xsave", "baseline"),
        ("Haswell", "avx2"),
    ],
)
def test_an_emulated_cpu_gets_the_widest_level_that_it_runs(cpu, expected):
    if expected not in LEVELS:
        pytest.skip(f"{expected} is not available")
    program = "from hingemix._compute.native import level; print(level())"
    command = [tool("qemu-x86_64"), "-cpu", cpu, sys.executable, "-c", program]
    run = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"HINGEMIX_LEVEL": ""}
    )
    assert run.stdout.strip() == expected, run.stderr
