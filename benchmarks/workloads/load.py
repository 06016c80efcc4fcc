"""Reads and prepares a dataset as gin/iql.gin does, and learns from it once."""

import time

import jax

from acmelike.experiment import Experiment
from acmelike.runs.configuration import configured
from workloads import protocol


def load(path: str) -> protocol.Json:
  with configured(['gin/iql.gin'], [f'DATASET = {path!r}']):
    experiment, began = Experiment(), time.perf_counter()
    data = experiment.load_data()
    loop = experiment.phase.build(data).loop
    data.fingerprint()
    seconds = time.perf_counter() - began
    loop.run(loop.init(jax.random.key(0)), 1)  # It counts toward the peak of memory.
  return {'seconds': seconds, 'steps': len(data.episodes.rewards)}


if __name__ == '__main__':
  protocol.serve(load)
