"""Data parallelism, on one host or several."""

import contextlib
import re
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from acmelike.components import Count, Index, Positive, component
from acmelike.core import across
from acmelike.errors import UsageError
from acmelike.loop import Loop
from acmelike.scaling import hosts
from acmelike.scaling.device_loop import DeviceLoop
from acmelike.scaling.placement import Placement


@component
class Devices(Placement):
  """Runs the fused loop on several devices, each with its shard of every batch.

  Sizes keep their meaning: NUM_ENVS and a table's batch are those of all devices
  together. With several hosts, each runs the same command with its own `process_id`.

  Attributes:
    count: the devices to use on each host; by default, all. A CPU is split into this
      many.
    num_processes: the hosts.
    process_id: this one's number. Number 0 evaluates, reports and saves.
    coordinator: 'host:port', on which number 0 listens.
    timeout_seconds: how long hosts wait for each other to start, or to show life.
  """

  count: Count | None = None
  num_processes: Count = 1
  process_id: Index = 0
  coordinator: str | None = None
  timeout_seconds: Positive = 100.0

  def __post_init__(self) -> None:
    if self.process_id >= self.num_processes:
      raise UsageError(
        f'Devices.process_id = {self.process_id} must be less than '
        f'Devices.num_processes = {self.num_processes}.'
      )
    if self.num_processes > 1 and not re.fullmatch(r'.+:\d+', self.coordinator or ''):
      raise UsageError(
        "With several processes, Devices.coordinator must be number 0's 'host:port', "
        f'but is {self.coordinator!r}.'
      )

  @property
  def leads(self) -> bool:
    return self.process_id == 0

  def start(self) -> None:
    if self.count and jax.config.values['jax_num_cpu_devices'] < self.count:
      with contextlib.suppress(RuntimeError):  # Too late: `place` will say so.
        jax.config.update('jax_num_cpu_devices', self.count)
    if self.num_processes > 1:
      hosts.join(
        self.coordinator or '',
        self.num_processes,
        self.process_id,
        self.timeout_seconds,
      )

  @property
  def is_distributed(self) -> bool:
    return True

  def num_shards(self) -> int:
    return self.num_processes * (self.count or jax.local_device_count())

  def place(self, loop: Loop) -> Loop:
    if loop.on_host:
      what = 'a Reverb table' if loop.host_table else 'a simulator outside JAX'
      raise UsageError(
        f'Several devices need a loop that compiles whole, and this one has {what}. '
        'Leave gin/with/devices.gin out.'
      )
    if (self.count or 0) > jax.local_device_count():
      raise UsageError(
        f'Devices.count = {self.count}, but JAX has {jax.local_device_count()} here. '
        'To split a CPU in a process that has used JAX already, set '
        'JAX_NUM_CPU_DEVICES.'
      )
    devices = [
      device
      for process in range(self.num_processes)
      for device in jax.local_devices(process)[: self.count]
    ]
    if len(devices) == 1:
      warnings.warn('JAX has one device here; see Devices.count.', stacklevel=1)
      return loop
    mesh = jax.sharding.Mesh(np.array(devices), (across.AXIS,))
    return (hosts.HostsLoop if self.num_processes > 1 else DeviceLoop)(loop, mesh)

  def follow(self, loops: Sequence[Any]) -> None:
    for loop in loops:
      loop.follow()
