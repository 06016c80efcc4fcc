"""Hosts for tests: network namespaces on a switch of their own, with no way out."""

import contextlib
import os
import signal
import subprocess
import time

import psutil
import pytest


def wait_until(is_done, seconds=240):
  deadline = time.monotonic() + seconds
  while not is_done():
    assert time.monotonic() < deadline
    time.sleep(0.05)


class Host:
  def __init__(self, address):
    self.address = address
    self._holder = subprocess.Popen(
      ['unshare', '--net', '--uts', 'sh', '-c', 'echo; read line'],
      stdin=subprocess.PIPE,
      stdout=subprocess.PIPE,
      stderr=subprocess.DEVNULL,
    )
    if not self._holder.stdout.readline():
      self._holder.communicate()
      pytest.skip('network namespaces need root')
    self.pid, self._started = self._holder.pid, []
    self._namespace = os.readlink(f'/proc/{self.pid}/ns/net')
    self.ip('link set lo up')
    self.run('hostname', address)  # Gloo and `serve` go by the host's name.

  def start(self, *command, **options):
    process = subprocess.Popen(
      ['nsenter', f'--target={self.pid}', '--net', '--uts', *map(str, command)],
      **{'stdout': subprocess.PIPE, 'stderr': subprocess.PIPE, 'text': True, **options},
    )
    self._started.append(process)
    return process

  def run(self, *command):
    process = self.start(*command)
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    return out

  def ip(self, words):
    return self.run('ip', *words.split())

  def processes(self):
    """All that run on this host."""
    found = []
    for process in psutil.process_iter():
      with contextlib.suppress(OSError):
        if os.readlink(f'/proc/{process.pid}/ns/net') == self._namespace:
          found.append(process)
    return [process for process in found if process.pid != self.pid]

  def close(self):
    for process in self.processes():
      with contextlib.suppress(psutil.Error):
        process.send_signal(signal.SIGKILL)
    for process in (*self._started, self._holder):
      with process:
        pass


@contextlib.contextmanager
def hosts(count):
  """Each has an address on 'eth0'. Nothing joins the switch to any other network."""
  with contextlib.ExitStack() as stack:

    def new(address):
      try:
        return stack.enter_context(contextlib.closing(Host(address)))
      except FileNotFoundError as error:
        pytest.skip(f'network namespaces need {error.filename}')

    switch, made = new('switch'), [new(f'10.99.0.{n + 1}') for n in range(count)]
    switch.ip('link add bridge0 up type bridge')
    for n, host in enumerate(made):
      switch.ip(f'link add port{n} type veth peer name eth0 netns {host.pid}')
      switch.ip(f'link set port{n} master bridge0 up')
      host.ip(f'address add {host.address}/24 dev eth0')
      host.ip('link set eth0 up')
    yield made
