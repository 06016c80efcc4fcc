"""Rulesets, their files, and the real xminigrid."""

import bz2
import functools
import http.server
import itertools
import os
import pickle
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from acmelike.environments import Rulesets, Trials, XLand
from acmelike.environments.checks import check_shapes
from acmelike.environments.xland import generation, published
from acmelike.errors import UsageError

xminigrid = pytest.importorskip('xminigrid')

KEY = jax.random.key(0)
ALL = generation.ONE_OBJECT_GOALS + generation.TWO_OBJECT_GOALS
CARRIED, FLOOR = {3, 4, 5, 7, 11, 12}, (1, 7)


@functools.cache
def drawn(name, count=20_000):
  return generation.generate(generation.DIFFICULTIES[name], count, ALL, False, seed=0)


def objects_in(encoding):
  return [pair for pair in zip(encoding[1::2], encoding[2::2], strict=True) if pair[0]]


@pytest.mark.parametrize('name', generation.DIFFICULTIES)
def test_rulesets_have_the_statistics_that_follow_from_their_settings(name):
  depth, prune, most_extra, distractors = generation.DIFFICULTIES[name]
  arrays, inputs = drawn(name), 16 / 11  # Five of eleven kinds take two objects.
  frontier, rules, placed = (
    inputs,
    most_extra / 2,
    distractors + inputs * most_extra / 2,
  )
  for _ in range(depth):
    rules, placed = rules + frontier * (1 - prune), placed + frontier * prune
    frontier *= (1 - prune) * inputs
  for key, mean in (('rules', rules), ('init_tiles', placed + frontier)):
    counts = (arrays[key][..., 0] > 0).sum(axis=1)
    assert counts.mean() == pytest.approx(mean, abs=4 * stats.sem(counts))
  kinds = np.bincount(arrays['goals'][:, 0])[list(ALL)]
  assert stats.chisquare(kinds).pvalue > 0.001
  if depth:
    assert (
      stats.chisquare(np.bincount(arrays['rules'][..., 0].ravel())[1:]).pvalue > 0.001
    )


@pytest.mark.parametrize('name', generation.DIFFICULTIES)
def test_every_object_that_is_needed_is_placed_or_produced(name):
  for goal, rules, tiles in zip(
    *(x[:2000].tolist() for x in drawn(name).values()), strict=True
  ):
    at_hand = {tuple(tile) for tile in tiles if tile[0]}
    rules = [objects_in(rule) for rule in rules if rule[0]]
    for *inputs, product in rules * 4:
      at_hand |= {product} if at_hand >= set(inputs) else set()
      assert inputs[-1][0] in CARRIED
    assert at_hand >= {*objects_in(goal), *itertools.chain(*rules)}
    assert all(
      tile in {*CARRIED, 6} and colour not in (0, 7)
      for tile, colour in at_hand - {FLOOR}
    )
    assert goal[0] != 1 or goal[1] in CARRIED


def test_xminigrid_decodes_them_to_themselves():
  from xminigrid.core import goals, rules

  def classes(module, base):
    return [
      x for x in vars(module).values() if isinstance(x, type) and base in x.__bases__
    ]

  arrays = drawn('small')
  for key, kinds in (
    ('goals', classes(goals, goals.BaseGoal)),
    ('rules', classes(rules, rules.BaseRule)),
  ):
    codes = arrays[key].reshape(-1, arrays[key].shape[-1])
    for code in codes[np.unique(codes[:, 0], return_index=True)[1]]:
      assert any(np.array_equal(x.decode(code).encode(), code) for x in kinds), code


def test_all_trivial_rulesets_are_found_and_one_more_is_an_error():
  rulesets = Rulesets('trivial')
  goals = np.concatenate([rulesets.training.goal, rulesets.held_out.goal])
  assert len(np.unique(goals, axis=0)) == len(goals) == 21_410
  assert np.sum(goals[:, 3] == 0) == 410
  with pytest.raises(UsageError, match='only 21,410'):
    _ = Rulesets('trivial', count=21_411).training


def test_no_goal_is_on_both_sides_even_among_duplicates():
  rulesets = Rulesets('trivial', count=3000, goals='one_object', unique=False)
  training, held_out = (
    {*map(bytes, x.goal)} for x in (rulesets.training, rulesets.held_out)
  )
  assert not training & held_out
  assert len(held_out) == round(0.2 * len(training | held_out))
  levels = XLand(rulesets=Rulesets('two_balls')).held_out_levels(55)
  assert len(np.unique(levels.init_tiles, axis=0)) == 22
  assert np.bincount(levels.goal[:, 2]).tolist() == [0, 33, 22]


def test_no_goal_is_on_both_sides_in_another_wording():
  def meaning(kind, *codes):
    a, b = codes[:2], codes[2:]
    other_way = {4: (4, *sorted([a, b])), 9: (7, b, a), 10: (8, b, a)}
    return other_way.get(kind, (kind, a, b))

  rulesets = Rulesets('trivial')
  training, held_out = (
    {meaning(*goal) for goal in side.goal.tolist()}
    for side in (rulesets.training, rulesets.held_out)
  )
  assert not training & held_out
  assert len(held_out) == pytest.approx(len(training) / 4, abs=1)


def test_a_cache_is_reused_and_made_again_when_damaged(tmp_path, monkeypatch):
  monkeypatch.setenv('XDG_CACHE_HOME', str(tmp_path))
  first = Rulesets('medium', count=50).training
  (path,) = tmp_path.rglob('*.npz')
  path.write_bytes(path.read_bytes()[:100])
  np.testing.assert_equal(Rulesets('medium', count=50).training, first)
  assert (Rulesets('medium', count=50, seed=1).training.goal != first.goal).any()
  monkeypatch.delattr(generation, 'generate')
  np.testing.assert_equal(Rulesets('medium', count=50).training, first)


@pytest.fixture
def benchmark_file(tmp_path):
  """As xminigrid's own generator saves one."""
  content = {key: jnp.asarray(x[:40]) for key, x in drawn('small').items()}
  content |= {
    'goals': content['goals'].astype(jnp.int32),
    'generation_config': {'a': 1.5},
  }
  xminigrid.benchmarks.save_bz2_pickle(content, tmp_path / 'small_1m_v3', protocol=-1)
  return tmp_path / 'small_1m_v3'


def test_a_published_file_is_read_by_path_and_by_name(benchmark_file, monkeypatch):
  np.testing.assert_equal(
    published.read(benchmark_file), {k: x[:40] for k, x in drawn('small').items()}
  )
  monkeypatch.setenv('XLAND_MINIGRID_DATA', str(benchmark_file.parent))
  np.testing.assert_equal(
    Rulesets('small-1m').held_out, Rulesets(str(benchmark_file)).held_out
  )


def test_a_download_is_kept_only_if_it_is_a_benchmark(
  benchmark_file, tmp_path, monkeypatch
):
  served = {'small_1m_v3': benchmark_file.read_bytes(), 'high_1m_v3': b'<html>'}

  class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
      body = served.get(self.path.rpartition('/')[2], b'')
      self.send_response(200 if body else 404)
      self.end_headers()
      self.wfile.write(body)

  with http.server.HTTPServer(('127.0.0.1', 0), Hub) as hub:
    threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv('HF_ENDPOINT', f'http://127.0.0.1:{hub.server_port}')
    monkeypatch.setenv('no_proxy', '*')
    monkeypatch.setenv('XLAND_MINIGRID_DATA', str(tmp_path / 'data'))
    assert len(Rulesets('small-1m').held_out.goal) == 8
    for name, message in (
      ('high-1m', 'not a benchmark'),
      ('medium-1m', "404.*= 'medium'"),
    ):
      with pytest.raises(UsageError, match=f'cannot be had.*{message}'):
        _ = Rulesets(name).training
    hub.shutdown()
  assert os.listdir(tmp_path / 'data') == ['small_1m_v3']


class _Touch:
  def __init__(self, path):
    self.path = path

  def __reduce__(self):
    return os.mkdir, (str(self.path),)


def test_damaged_and_hostile_files_are_refused(benchmark_file, tmp_path):
  good = {key: x[:5] for key, x in drawn('small').items()}
  cases = {
    'damaged or cut off': benchmark_file.read_bytes()[:-40],
    'no code in a file can run': pickle.dumps({'goals': _Touch(tmp_path / 'ran')}),
    "no array 'goals'": pickle.dumps([1]),
    'codes that XLand lacks': pickle.dumps(good | {'rules': good['rules'] + 100}),
    'have the shape': pickle.dumps(good | {'goals': good['goals'][:, :4]}),
    'differ in length': bz2.compress(pickle.dumps(good | {'goals': good['goals'][:4]})),
  }
  for message, content in cases.items():
    benchmark_file.write_bytes(content)
    with pytest.raises(UsageError, match=message):
      published.read(benchmark_file)
  assert not (tmp_path / 'ran').exists()


def test_steps_are_xminigrids_and_a_time_limit_is_no_termination():
  family = XLand(
    'R1-9x9', {'height': 5, 'width': 5, 'max_steps': 6}, Rulesets('two_balls')
  )
  theirs, params = xminigrid.make('XLand-MiniGrid-R1-9x9', **family.settings)
  level = jax.tree.map(lambda x: x[0], family.held_out_levels(1))
  params, ours = (
    params.replace(ruleset=xminigrid.types.RuleSet(*level)),
    family.at_level(level),
  )

  def roll_out(key):
    def step(both, action):
      state, timestep = ours.step(both[0], action, key)
      now = theirs.step(params, both[1], action)
      return (state, now), (timestep, now)

    first = ours.reset(key)[0], theirs.reset(params, key)
    return jax.lax.scan(step, first, jax.random.randint(key, (6,), 0, 4))[1]

  found, expected = jax.jit(jax.vmap(roll_out))(jax.random.split(KEY, 200))
  np.testing.assert_array_equal(found.observation['view'], expected.observation)
  np.testing.assert_array_equal(
    found.observation['direction'], expected.state.agent.direction
  )
  np.testing.assert_array_equal(found.reward, expected.reward)
  np.testing.assert_array_equal(found.discount == 0, found.reward > 0)
  assert found.last()[:, -1].all()
  assert 0 < found.discount[:, -1].mean() < 1


def test_an_image_is_xminigrids_tiles_with_the_agent_at_the_bottom():
  from xminigrid.rendering.rgb_render import render_tile

  symbols, images = (
    XLand(rulesets=Rulesets('two_balls'), tile_pixels=n) for n in (None, 2)
  )
  view, image = (
    jax.jit(x.reset)(KEY)[1].observation['view'] for x in (symbols, images)
  )
  assert (image.shape, image.dtype) == ((10, 10, 3), np.uint8)
  for y, x in np.ndindex(5, 5):
    tile = render_tile(
      tuple(view[y, x].tolist()), 0 if (y, x) == (4, 2) else None, tile_size=2
    )
    np.testing.assert_array_equal(
      image[2 * y : 2 * y + 2, 2 * x : 2 * x + 2], np.uint8(tile)
    )


@pytest.mark.slow
@pytest.mark.parametrize('name', xminigrid.registered_environments())
def test_every_registered_layout_keeps_the_contract(name):
  check_shapes(Trials(XLand(name, rulesets=Rulesets('high', count=20)), steps=10))


@pytest.mark.parametrize(
  ('mistake', 'message'),
  [
    (lambda: XLand('R1-9x8'), "Did you mean 'R1-9x9'"),
    (lambda: XLand(settings={'max_step': 3}), "Did you mean 'max_steps'"),
    (lambda: XLand(settings={'height': 3, 'width': 4}), '2 free cells'),
    (lambda: Rulesets('smal').training, "Did you mean 'small'"),
    (lambda: Rulesets('small-1m', count=5), 'for generated benchmarks'),
    (lambda: Rulesets('small', count=1).training, 'none on one side'),
  ],
)
def test_mistakes_are_named(mistake, message):
  with pytest.raises(UsageError, match=message):
    mistake()
