"""CMake chooses instruction sets by the architecture that it builds for, not the one it runs on."""

import platform
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

LEVELS_FILE = Path(__file__).parents[2] / "cpp" / "levels.cmake"
CMAKE = shutil.which("cmake", path=sysconfig.get_path("scripts")) or shutil.which("cmake")
WIDE, FLAGS = "baseline;avx2;avx512", "-mavx2;-mfma"

pytestmark = [
    pytest.mark.skipif(CMAKE is None, reason="CMake is not installed"),
    pytest.mark.skipif(
        (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux on x86-64"
    ),
]


def levels_and_flags(folder, languages, settings):
    (folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.20)
        project(target LANGUAGES {languages})
        {settings}
        include("{LEVELS_FILE}")
        file(WRITE "${{CMAKE_SOURCE_DIR}}/found" "${{default_levels}}\n${{flags_avx2}}")
    """)
    subprocess.run([CMAKE, "-S", folder, "-B", folder / "build"], check=True)
    return (folder / "found").read_text().splitlines()


@pytest.mark.parametrize(
    ("host", "targets", "expected"),
    [
        ("x86_64", "arm64", ["baseline;dotprod", FLAGS]),
        ("arm64", "x86_64", [WIDE, FLAGS]),
        (
            "arm64",
            "arm64 x86_64",
            [f"{WIDE};dotprod", "SHELL:-Xarch_x86_64 -mavx2;SHELL:-Xarch_x86_64 -mfma"],
        ),
    ],
)
def test_a_mac_builds_for_the_architectures_asked_for(tmp_path, host, targets, expected):
    settings = f"""
        set(APPLE TRUE)
        set(CMAKE_SYSTEM_PROCESSOR {host})
        set(CMAKE_OSX_ARCHITECTURES {targets})
    """
    assert levels_and_flags(tmp_path, "NONE", settings) == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("set(CMAKE_SYSTEM_PROCESSOR aarch64)", WIDE),
        # Without this macro the compiler passes for one of another architecture.
        ("set(CMAKE_REQUIRED_FLAGS -U__x86_64__)", "baseline"),
        ("set(CMAKE_REQUIRED_FLAGS -D__aarch64__)", f"{WIDE};dotprod"),
    ],
)
def test_elsewhere_the_compiler_decides(tmp_path, settings, expected):
    assert levels_and_flags(tmp_path, "CXX", settings)[0] == expected
