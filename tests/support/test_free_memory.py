"""The free memory is the container's. Each test writes the kernel's files under a root of its own."""

import psutil
import pytest

from mogp.support.memory import free_memory


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def group(folder, limit, usage):
    files = {"memory.max": limit, "memory.current": usage, "memory.stat": "anon 7\nactive_file 20\ninactive_file 100"}
    return {f"sys/fs/cgroup/{folder}/{name}": text for name, text in files.items()}


def test_the_tightest_group_counts_and_its_cached_files_do_not(tmp_path):
    groups = group("pod", 5000, 4000) | group("pod/job", "max", 3000) | group("pod/job/step", 9000, 1000)
    assert free_memory(write(tmp_path, groups | {"proc/self/cgroup": "0::/pod/job/step"})) == 1120


def test_a_container_of_version_1_finds_its_group_at_the_top(tmp_path):
    files = {"limit_in_bytes": 5000, "usage_in_bytes": 4000, "stat": "inactive_file 1\ntotal_inactive_file 300"}
    files = {f"sys/fs/cgroup/memory/memory.{name}": text for name, text in files.items()}
    assert free_memory(write(tmp_path, files | {"proc/self/cgroup": "5:cpu:/\n4:memory:/docker/1f\n0::/"})) == 1300


def test_without_control_groups_it_is_the_hosts(tmp_path):
    assert free_memory(tmp_path) == pytest.approx(psutil.virtual_memory().available, rel=0.2)
