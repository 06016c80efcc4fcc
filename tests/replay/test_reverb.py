"""What is particular to Reverb: its own client, its limiters, and its failures."""

import contextlib
import dataclasses
import itertools
import pathlib
import platform
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import acmelike
from acmelike import core
from acmelike.errors import RemoteError, UsageError
from acmelike.replay import (
  PrioritizedTable,
  Queue,
  ReverbTable,
  SampleToInsertRatio,
  UniformTable,
)
from acmelike.replay.reverb import installation
from acmelike.replay.reverb.client import Client
from acmelike.replay.reverb.server import Server
from acmelike.replay.reverb.table_spec import DTYPE_CODES
from acmelike.runs.checkpoints import Checkpoints
from benchmarks.resume import outcome
from tests import commands
from tests.replay.test_queue import items

OVERLAID = (commands.TINY, 'gin/with/reverb.gin')
FOUR = items(range(4), [True] * 4)


def every_dtype(shape):
  rng = np.random.default_rng(0)
  data = {
    name: (100 * rng.random((4, *shape)) * (rng.random((4, *shape)) < 0.5)).astype(
      jnp.dtype(name)
    )
    for name in DTYPE_CODES
    if name != 'bfloat16'
  }
  # Noise, which is stored as it is, and a scalar.
  data |= {
    'noise': rng.integers(256, size=(4, *shape), dtype=np.uint8),
    'z': np.arange(4),
  }
  return core.Items(data, np.ones(4, bool))


SEQUENCE = core.Items(
  (np.uint8([[[3, 252], [200, 55], [7, 248]]]), np.float32([[1.5, 100, 3.5]])),
  np.ones(1, bool),
)
MIB = core.Items({'x': np.ones((4, 2**20), np.uint8)}, np.ones(4, bool))
SERVED = {
  'small': (Queue(), every_dtype((2, 3))),
  'large': (Queue(), every_dtype((300, 200))),  # Each is more than one response.
  'sequences': (Queue(), SEQUENCE),
  'bfloat16': (
    Queue(),
    core.Items({'x': np.array([[[1.5, -3e30]]], jnp.bfloat16)}, np.ones(1, bool)),
  ),
  'full': (Queue(), MIB),
  'queued': (Queue(), FOUR),
  'replay': (UniformTable(2, 10, 4), FOUR),
  'paced': (UniformTable(6, 10, 4), FOUR),
}
PACE = SampleToInsertRatio(3, min_size=8, error_buffer=12)


def table_for(name, address=None, **settings):
  settings.setdefault('rate_limiter', PACE if name == 'paced' else None)
  return ReverbTable(SERVED[name][0], address, name=name, **settings)


@pytest.fixture(scope='module')
def server(reverb):
  with jax.enable_x64():
    specs = [table_for(name).layouts(x)[0] for name, (_, x) in SERVED.items()]
  specs[2] = dataclasses.replace(specs[2], columns=())  # It has no signature.
  with contextlib.closing(Server(specs)) as server:
    yield server


@pytest.fixture
def join(server):
  with contextlib.ExitStack() as stack:

    def opened(name, **settings):
      table = table_for(name, server.address, **settings)
      state = table.init(SERVED[name][1])
      stack.enter_context(contextlib.closing(table)).open(state)
      return table, state

    yield opened
  with contextlib.closing(Client(server.address, 30)) as client:
    client.reset('replay')
    client.reset('paced')


def test_the_official_client_reads_our_items_and_we_read_its(server, join, reverb):
  with jax.enable_x64():
    tables = {name: join(name) for name in ('small', 'large', 'bfloat16', 'sequences')}
  for name in ('small', 'large', 'bfloat16'):
    with jax.enable_x64():
      writer, state = join(name)
    writer.insert(state, SERVED[name][1])
  script = pathlib.Path(__file__).with_name('official_client.py')
  done = subprocess.run(
    [reverb, '-I', script, server.address], capture_output=True, text=True, timeout=200
  )
  assert done.returncode == 0, done.stderr[-2000:]
  for name, (table, state) in tables.items():
    batch = table.sample(state, None)[1]
    assert not table.connection().are_own(batch.keys)
    for found, sent in zip(
      jax.tree.leaves(batch.data), jax.tree.leaves(SERVED[name][1].data), strict=True
    ):
      assert (found.dtype, found.shape) == (sent.dtype, sent.shape)
      assert found.tobytes() == sent.tobytes()


def test_a_writer_against_a_full_table_blocks_with_flat_memory(join):
  table, state = join('full')
  many = core.Items(
    {'x': np.random.default_rng(0).integers(256, size=(120, 2**20), dtype=np.uint8)},
    np.ones(120, bool),
  )
  writer = threading.Thread(target=table.insert, args=(state, many))
  tracemalloc.start()
  writer.start()
  writer.join(1.5)
  peak = tracemalloc.get_traced_memory()[1]
  tracemalloc.stop()
  assert writer.is_alive()
  assert peak < 20 * 2**20
  taken = [table.sample(state, None)[1].data['x'][:, :9] for _ in range(30)]
  writer.join(30)
  np.testing.assert_array_equal(np.concatenate(taken), many.data['x'][:, :9])

  impatient, state = join('full', timeout_seconds=0.5)
  with pytest.raises(RemoteError, match=r"0.5 seconds: its table 'full' has too few"):
    impatient.sample(state, None)
  impatient.insert(state, MIB)
  with pytest.raises(RemoteError, match=r"0.5 seconds: its table 'full' is full"):
    impatient.insert(state, MIB)


def test_a_sample_that_timed_out_takes_no_later_items(join):
  impatient, state = join('queued', timeout_seconds=0.2)
  with pytest.raises(RemoteError, match='has too few items'):
    impatient.sample(state, None)
  table, state = join('queued')
  table.insert(state, FOUR)
  assert table.connection().client.tables()['queued'].size == 4
  assert table.sample(state, None)[1].data['n'].tolist() == [0, 1, 2, 3]


def test_a_second_attempt_adds_no_duplicates(join):
  table, state = join('queued')
  connection = table.connection()
  first_key = connection.reserve_keys(4)
  for _ in range(2):
    connection.write(FOUR, first_key, 1.0)
  assert connection.client.tables()['queued'].size == 4
  assert table.sample(state, None)[1].data['n'].tolist() == [0, 1, 2, 3]
  assert not table.can_sample(state)


def test_a_rate_limiter_sets_the_samples_for_each_insert(join):
  table, state = join('paced')
  table.check_pace(FOUR, batches=5, lag=None)
  batches = 0
  for _ in range(20):
    table.insert(state, FOUR)
    while table.can_sample(state):
      batches += bool(table.sample(state, None))
  assert batches == table.most_batches(FOUR, 20) == (80 * 3 - 12) // 6


def test_a_run_that_was_cut_off_before_its_samples_can_insert_again(server, join):
  table, state = join('paced', timeout_seconds=1)
  for _ in range(3):  # As far as the limiter allows.
    table.insert(state, FOUR)
  table.open(state, saved=pathlib.Path('none'))
  table.insert(state, FOUR)
  assert table.can_sample(state)


def test_a_second_run_on_a_queue_is_found_out(join):
  (first, state), (second, _) = join('queued'), join('queued')
  first.insert(state, FOUR)
  first.sample(state, None)
  second.insert(state, FOUR)
  with pytest.raises(RemoteError, match='Another writer is using the queue'):
    first.sample(state, None)


def test_no_limiter_that_is_accepted_can_block_an_insert():
  verdicts = set()
  for batch, ratio, error, most, lag in itertools.product(
    (2, 9), (0.5, 3), (3, 8, 13, 30), (1, 6), (0, 1)
  ):
    limiter = SampleToInsertRatio(ratio, 10, error)
    limits, surplus, blocks = limiter.limits, 0, False
    for count in range(4, 400, 4):
      surplus += 4 * ratio
      blocks |= surplus + 4 * ratio * lag > limits.max_diff
      for _ in range(most):
        surplus -= batch * (count >= 10 and surplus - batch >= limits.min_diff)
    try:
      ReverbTable(batch_size=batch, rate_limiter=limiter).check_pace(FOUR, most, lag)
    except UsageError as refusal:
      verdicts.add(('deadlock' in str(refusal), blocks))
    else:
      verdicts.add((False, blocks))
  assert {(False, False), (True, True)} <= verdicts
  assert (False, True) not in verdicts


def test_a_table_that_does_not_fit_shows_the_difference(server):
  table = ReverbTable(PrioritizedTable(2, 20, 4), server.address)
  other = FOUR._replace(
    data={'n': FOUR.data['n'], 'pair': np.zeros((4, 3), np.float32)}
  )
  with pytest.raises(UsageError) as error:
    table.open(table.init(other))
  for line in (
    server.address,
    "sampler: 'uniform' there, 'prioritized' here",
    'max_size: 10 there, 20 here',
    'pair: int32[2] there, pair: float32[3] here',
  ):
    assert line in str(error.value)
  table = ReverbTable(Queue(), server.address)
  with pytest.raises(UsageError, match="has no table 'queue', only"):
    table.open(table.init(FOUR))


def test_a_server_that_hangs_is_named_within_the_timeout(server, join):
  table, state = join('replay', timeout_seconds=0.5)
  table.insert(state, FOUR)
  server.process.terminate()  # As a scheduler would. It stays, for the run to save.
  table.insert(state, FOUR)
  server.process.send_signal(signal.SIGSTOP)
  try:
    time.sleep(0.1)
    for call in (lambda: table.can_sample(state), lambda: table.insert(state, FOUR)):
      with pytest.raises(RemoteError, match=f'{server.address} did not answer within'):
        call()
  finally:
    server.process.send_signal(signal.SIGCONT)


def test_a_run_through_a_queue_is_the_embedded_run(reverb, finished, tmp_path):
  acmelike.train(OVERLAID, run_dir=tmp_path / 'run')
  assert outcome(tmp_path / 'run') == outcome(finished)
  assert 'tensorflow' not in sys.modules


def test_when_its_server_dies_a_run_resumes_with_the_items_that_it_had_saved(
  reverb, cli, tmp_path, monkeypatch
):
  insert, sizes = ReverbTable.insert, []

  def count_and_kill(table, state, items):
    connection = table.connection()
    sizes.append(connection.client.tables()['replay'].size)
    if len(sizes) == 12:
      connection.server.process.kill()
      connection.server.process.wait()
    return insert(table, state, items)

  monkeypatch.setattr(ReverbTable, 'insert', count_and_kill)
  bindings = ['Phase.table=@UniformTable', 'UniformTable.min_size=4']
  bindings += ['Experiment.checkpoint_seconds=0', 'Experiment.loggers=[]']
  flags = commands.flags(*bindings, files=OVERLAID, run_dir=tmp_path)
  status, _, err = cli(*flags)
  assert status == 1
  assert 'The Reverb server at 127.0.0.1:' in err
  saved = int(err.partition('is saved at step ')[2].partition('.')[0])
  status, _, err = cli(*flags)
  assert status == 0, err
  assert sizes[12:] == list(range(saved // 8, 80, 4))
  assert commands.rows(tmp_path)[-1]['steps'] == 640

  newest = max((tmp_path / 'checkpoints').glob('0*'))
  next(newest.rglob('items.tfrecord')).write_bytes(b'')
  with pytest.warns(UserWarning, match="table's files do not match"):
    Checkpoints(tmp_path / 'checkpoints', 3).restore()


@pytest.mark.parametrize(
  ('bindings', 'status', 'message'),
  [
    (["ReverbTable.address='localhost'"], 2, "must be 'host:port'"),
    (["ReverbTable.sampler='FIFO'"], 2, "one of 'fifo'"),
    (['ReverbTable.max_size=2'], 2, 'would never give a batch'),
    (['ReverbTable.batch_size=2'], 2, 'would deadlock'),
    (['ReverbTable.max_times_sampled=0'], 2, 'would fill a batch with one item'),
    (
      [
        'ReverbTable.rate_limiter=@SampleToInsertRatio()',
        'SampleToInsertRatio.samples_per_insert=2',
        'SampleToInsertRatio.min_size=1',
        'SampleToInsertRatio.error_buffer=99',
      ],
      2,
      'wants 2 samples of each item',
    ),
    ([], 2, 'acmelike install-reverb'),
  ],
)
def test_mistakes_are_named_before_any_work(
  cli, tmp_path, monkeypatch, bindings, status, message
):
  monkeypatch.setenv('ACMELIKE_REVERB_ENV', str(tmp_path / 'none'))
  monkeypatch.setattr(installation, 'has_wheel', lambda: True)
  found, _, err = cli(
    *commands.flags(*bindings, files=OVERLAID, run_dir=tmp_path / 'run')
  )
  assert (found, message in err) == (status, True), err
  assert not (tmp_path / 'run').exists()


def test_where_there_is_no_wheel_it_says_what_to_do(cli, tmp_path, monkeypatch):
  monkeypatch.setenv('ACMELIKE_REVERB_ENV', str(tmp_path))
  monkeypatch.setattr(platform, 'system', lambda: 'Darwin')
  status, _, err = cli('install-reverb')
  assert status == 2
  for words in ('no wheel for Darwin', 'embedded tables', 'ReverbTable.address'):
    assert words in err
