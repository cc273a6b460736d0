"""The limits of control groups, read from made-up copies of /proc/self and /sys/fs/cgroup."""

import sys

import pytest

from hingemix._compute import memory

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no control groups")

V1, V2 = "cgroup cgroup rw,cpu,memory", "cgroup2 cgroup2 rw,nsdelegate"
CASES = {
    "Slurm on v2": (
        "0::/slurm/job_7/step_0/task_0",
        [("/", "v2", V2)],
        {
            "v2/slurm/memory.max": 900,
            "v2/slurm/job_7/memory.max": 400,
            "v2/slurm/job_7/step_0/task_0/memory.max": "max",
            "v2/slurm/job_8/memory.max": 1,
        },
        [400, 900],
    ),
    "Slurm on v1, with an unused v2": (
        "5:pids:/other\n4:cpu,memory:/slurm/job_7\n0::/",
        [("/", "pids", "cgroup cgroup rw,pids"), ("/", "v1", V1), ("/", "v2", V2)],
        {
            "v1/memory.limit_in_bytes": 2**63 - 4096,
            "v1/slurm/job_7/memory.limit_in_bytes": 400,
            "v1/other/memory.limit_in_bytes": 1,
            "pids/slurm/job_7/memory.limit_in_bytes": 2,
        },
        [400, 2**63 - 4096],
    ),
    "systemd, with unusual names": (
        "0::/user.slice/run\\x2da:b.scope",
        [("/", "a b", V2)],
        {"a b/user.slice/run\\x2da:b.scope/memory.max": 400},
        [400],
    ),
    "a container with its own namespace": ("0::/", [("/", "v2", V2)], {"v2/memory.max": 4}, [4]),
    "a container that mounts its own group": (
        "4:memory:/docker/1f/app",
        [("/docker/1f", "v1", V1), ("/docker/2e", "other", V1)],
        {
            "v1/memory.limit_in_bytes": 900,
            "v1/app/memory.limit_in_bytes": 400,
            "other/memory.limit_in_bytes": 1,
        },
        [400, 900],
    ),
    "nothing mounted": ("0::/job", [], {}, []),
}


@pytest.mark.parametrize(("groups", "mounts", "files", "limits"), CASES.values(), ids=CASES)
def test_the_own_group_and_its_ancestors_count(tmp_path, groups, mounts, files, limits):
    lines = ["20 1 8:1 / / rw - ext4 /dev/sda1 rw"]
    for root, folder, system in mounts:
        escaped = str(tmp_path / folder).replace(" ", "\\040")
        lines.append(f"30 20 0:26 {root} {escaped} rw,nosuid shared:4 - {system}")
    for name, content in (files | {"cgroup": groups, "mountinfo": "\n".join(lines)}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert sorted(memory.cgroup_limits(tmp_path)) == limits


def test_a_system_without_proc_has_no_such_limit(tmp_path):
    assert list(memory.cgroup_limits(tmp_path)) == []


def test_the_least_limit_holds(monkeypatch):
    monkeypatch.setattr(memory, "cgroup_limits", lambda: [900, 400])
    assert memory.memory_limit() == 400
