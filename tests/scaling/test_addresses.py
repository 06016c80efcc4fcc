"""Hosts meet although each has its own name at 127.0.1.1, as on Debian."""

import shlex
import socket
import sys

import pytest

from tests.scaling.network import hosts

JOIN = """
import sys
from acmelike.scaling import hosts
hosts.join('first:9001', 2, int(sys.argv[1]), 40)
print(hosts._broadcast(1, 7 + int(sys.argv[1])))
"""


@pytest.mark.parametrize(
  ('coordinator', 'expected'),
  [
    ('first:9001', '[::]:9001'),
    ('localhost:9001', 'localhost:9001'),
    ('127.0.1.1:9001', '127.0.1.1:9001'),
  ],
)
def test_loopback_is_left_only_for_a_name_of_the_host(
  monkeypatch, coordinator, expected
):
  from acmelike.scaling import addresses

  found = socket.AF_INET, socket.SOCK_DGRAM, 0, '', ('127.0.0.1', 9001)
  monkeypatch.setattr(socket, 'getaddrinfo', lambda *_, **__: [found])
  assert addresses.to_listen_on(coordinator) == expected


def test_two_hosts_meet_by_name_and_exchange_arrays(tmp_path):
  with hosts(2) as pair:
    processes = []
    for number, (host, name) in enumerate(zip(pair, ('first', 'second'), strict=True)):
      names = tmp_path / name
      names.write_text(f'127.0.1.1 {name}\n' + f'{pair[0].address} first\n' * number)
      host.run('hostname', name)
      join = shlex.join([sys.executable, '-c', JOIN, str(number)])
      script = f'mount --bind {shlex.quote(str(names))} /etc/hosts && exec {join}'
      processes.append(host.start('unshare', '--mount', 'sh', '-c', script))
    for process in processes:
      out, err = process.communicate(timeout=120)
      assert out.endswith('[1, 7]\n'), err[-2000:]
