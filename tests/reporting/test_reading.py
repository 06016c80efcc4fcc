import pathlib

import pytest

from tests.reporting.folders import write_run


@pytest.mark.parametrize(
  ('name', 'content', 'reason'),
  [
    ('run.json', None, 'It has no run.json'),
    ('run.json', b'{"format_version": 1, "st', 'run.json is missing or damaged'),
    ('run.json', b'{"format_version": 99}', 'Upgrade acmelike'),
    ('run.json', b'[]', 'damaged'),
    ('config.gin', b'', 'config.gin is empty'),
    ('config.gin', b"ENV = 'Cart", 'config.gin, line 1'),
    ('config.gin', b'Experiment.seed = 1\n', 'cut off'),
    ('config.gin', b'A = %A\nPhase.steps = %A\n', 'stands for itself'),
    ('metrics.jsonl', b'', 'metrics.jsonl is empty'),
    ('metrics.jsonl', b'\x89PNG\xff\x00', 'no row'),
    ('metrics.jsonl', b'{"epoch": 1}\n[1]\n', 'no row'),
  ],
)
def test_a_bad_run_is_skipped_with_a_reason(undrawn, tmp_path, name, content, reason):
  write_run(tmp_path / 'good')
  path = write_run(tmp_path / 'bad', seed=1) / name
  path.unlink()
  if content is not None:
    path.write_bytes(content)
  result = undrawn()
  [skipped] = result['skipped']
  assert '1 of 2 runs cannot be read' in result['warnings'][0]
  assert skipped['path'] == str(path.parent)
  assert reason in skipped['reason']


@pytest.mark.parametrize(
  'last',
  ['{"steps": 1000, "upd', '{"steps": 1000, "updates": 100, "eval/return": NaN}'],
)
def test_rows_before_a_bad_one_count(undrawn, tmp_path, last):
  metrics = write_run(tmp_path / 'a') / 'metrics.jsonl'
  metrics.write_text('\n'.join([*metrics.read_text().splitlines()[:-1], last]))
  result = undrawn()
  assert result['groups'][0]['tasks']['CartPole']['at'] == 750
  assert 'left out line 5' in result['warnings'][0]
  assert 'ends before summary.json' in result['warnings'][1]


@pytest.mark.parametrize('encoding', ['utf-8-sig', 'utf-16'])
def test_files_saved_again_on_windows(undrawn, tmp_path, encoding):
  run = write_run(tmp_path / 'a')
  expected = undrawn()
  for path in run.iterdir():
    path.write_text(path.read_text(), encoding=encoding, newline='\r\n')
  assert undrawn() == expected


def test_what_is_found_and_what_is_passed_over(undrawn, tmp_path):
  run = write_run(tmp_path / 'a/b/c/d/e/seed-0')
  write_run(run / 'given_model', seed=1)
  write_run(tmp_path / '1/2/3/4/5/6/7', seed=2)
  write_run(tmp_path / '.trash', seed=3)
  (tmp_path / 'empty').mkdir()
  (tmp_path / 'photos').mkdir()
  for name in ('notes.txt', 'photos/1', 'photos/2'):
    (tmp_path / name).touch()
  result = undrawn()
  assert len(result['groups'][0]['tasks']['CartPole']['runs']) == 1
  assert {pathlib.Path(s['path']).name: s['reason'] for s in result['skipped']} == {
    '7': 'It is over 6 folders deep.',
    'empty': 'It is empty.',
    'notes.txt': 'It is not part of a run.',
    'photos': 'It holds no run.',
  }


def test_a_loop_of_links_ends(undrawn, tmp_path):
  write_run(tmp_path / 'a')
  try:
    (tmp_path / 'again').symlink_to(tmp_path, target_is_directory=True)
  except OSError:
    pytest.skip('links need a privilege here')
  assert not undrawn()['skipped']


def test_a_trained_run(undrawn, finished):
  [group] = undrawn(finished)['groups']
  [cell] = group['tasks'].values()
  assert group['label'] == 'Drift'
  assert cell['runs'][0]['finished']
