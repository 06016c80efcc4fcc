"""A run whose simulator fails now and then."""

import json

import pytest

from tests import commands

pytest.importorskip('gymnasium')

from tests.environments.host import glitchy


def lines_of(run_dir):
  return [json.loads(x) for x in (run_dir / 'restarts.jsonl').read_text().splitlines()]


def test_the_budget_is_the_whole_runs_and_can_be_raised_to_resume(cli, tmp_path):
  def train(allowed):
    return cli(
      *commands.flags(
        f'ENV = {glitchy.NAME!r}',
        "make_environment.kwargs = {'rate': 0.2}",
        'make_environment.num_workers = 0',
        'SequenceAdder.overlap = 2',
        *[f'make_environment.max_restarts = {allowed}'] * bool(allowed),
        run_dir=tmp_path,
      )
    )

  status, _, said = train(0)
  assert status == 1 and 'bind make_environment.max_restarts' in said
  assert 'Restart 1' not in said and not (tmp_path / 'restarts.jsonl').exists()
  for said_of_new_ones in (30, 0):
    status, _, said = train(30)
    assert status == 1 and 'No restart is left: 30 made' in said and 'is saved' in said
    assert said.count(' of 30, in ') == said_of_new_ones
    assert len(lines_of(tmp_path)) == 30

  status, _, said = train(0)
  assert status == 1 and 'Resuming' in said and 'is saved' in said

  status, shown, said = train(999)
  assert status == 0 and 'Restart 31 of 999' in said
  made, rows = lines_of(tmp_path), commands.rows(tmp_path)
  assert {x['during'] for x in made} == {'training', 'evaluation'}
  assert any('The cable is loose.' in x['cause'] for x in made)
  summary = json.loads((tmp_path / 'summary.json').read_text())
  assert summary['simulator/restarts'] == rows[-1]['simulator/restarts'] == len(made)
  assert f'{len(made)} of 999 allowed, which dropped {len(made)} episodes' in shown
  for name in ('train/return', 'train/cost', 'eval/return', 'eval/cost'):
    assert {row[name] for row in rows if name in row} == {glitchy.LENGTH}
