from math import inf

import pytest

from whisperq.system import machine
from whisperq.system import machine as cgroups

V2 = "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw"
V1 = (
    "31 24 0:27 {0} /sys/fs/cgroup/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"
    "32 24 0:28 {0} /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
    "33 24 0:29 {0} /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset"
)
IN_V1 = "4:cpu,cpuacct:{0}\n3:memory:{0}\n2:cpuset:/\n0::/"


def v1(folder, quota, limit):
    files = {"cpu,cpuacct/{}cpu.cfs_quota_us": quota, "cpu,cpuacct/{}cpu.cfs_period_us": 100_000}
    return {name.format(folder): value for name, value in (files | {"memory/{}memory.limit_in_bytes": limit}).items()}


@pytest.mark.parametrize(
    ("mounts", "groups", "files", "cores", "memory"),
    [
        (V2, "0::/", {"cpu.max": "200000 100000", "memory.max": 4096}, 2, 4096),
        (V2, "0::/", {"cpu.max": "max 100000", "memory.max": "max"}, inf, inf),
        (V2, "0::/a.slice/b", {"a.slice/cpu.max": "250000 100000", "a.slice/b/cpu.max": "max 100000"}, 2.5, inf),
        (V2, "0::/b", {"b/cpu.max": "50000 100000", "b/memory.high": 512, "b/memory.max": 4096}, 0.5, 512),
        (V1.format("/docker/1f"), IN_V1.format("/docker/1f"), v1("", 200_000, 4096), 2, 4096),
        (V1.format("/"), IN_V1.format("/job"), v1("", -1, 2**62) | v1("job/", 300_000, 4096), 3, 4096),
    ],
)
def test_the_tightest_limit_above_the_process_holds(tmp_path, monkeypatch, mounts, groups, files, cores, memory):
    files = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in (files | {"proc/self/mountinfo": mounts, "proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    assert (cgroups.cpu_quota(), cgroups.memory_limit()) == (cores, memory)
    monkeypatch.delattr("os.sched_getaffinity", raising=False)
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    assert machine.default_threads() == max(1, int(min(64, cores))) and machine.free_memory_bytes("cpu") <= memory
