"""The memory that control groups leave."""

import pytest

from acmelike.utils import limits

V1 = '5:cpu,memory:', 'cgroup', 'memory.limit_in_bytes', str(2**63), 'total_rss'
V2 = '0::', 'cgroup2', 'memory.max', 'max', 'anon'


@pytest.mark.parametrize('version', [V1, V2], ids=['v1', 'v2'])
@pytest.mark.parametrize('root', ['/', '/slurm'])
def test_a_limit_on_the_job_holds_for_its_steps(tmp_path, monkeypatch, version, root):
  line, kind, limit, unlimited, used = version
  job = tmp_path / 'c group' / ('slurm/job' if root == '/' else 'job')
  (job / 'step/task').mkdir(parents=True)
  (job / 'step/task' / limit).write_text(f'{unlimited}\n')
  (job / limit).write_text('9000\n')
  (job / 'memory.stat').write_text(f'{used} 1000\nfile 7000\n')
  (tmp_path / 'self').mkdir()
  (tmp_path / 'self/cgroup').write_text(f'9:pids:/\n{line}/slurm/job/step/task\n')
  mount = (
    f'40 36 0:36 {root} {tmp_path}/c\\040group rw shared:1 - {kind} cgroup memory\n'
  )
  (tmp_path / 'self/mountinfo').write_text(mount)
  monkeypatch.setattr(limits, '_PROC', tmp_path)
  assert limits.available_memory() == 8000
