"""The addresses at which the hosts of `jax.distributed` reach each other.

Debian gives a host's own name the address 127.0.1.1. Whatever listens at that name
cannot be reached from any other host.
"""

import functools
import ipaddress
import socket

import jax
from jax._src import distributed, xla_bridge
from jaxlib import _jax


def to_listen_on(coordinator: str) -> str:
  """For the first host: the address that was named, and where possible no other."""
  host, port = _split(coordinator)
  if _means_loopback(host) or not _is_loopback(_route(host, port)[1]):
    return coordinator
  return f'[::]:{port}'  # Only the others know which address the name stands for.


def give_gloo_ours(coordinator: str, count: int, number: int, seconds: int) -> None:
  """Call it once the hosts have met, and before JAX uses a device.

  CPUs exchange arrays through Gloo, which would listen at the host's name. JAX has no
  setting for that, so this makes its CPU client.
  """
  if jax.config.values['jax_cpu_collectives_implementation'] != 'gloo':
    return
  client = distributed.global_state.client
  assert client is not None
  ours, first = _route(*_split(coordinator))
  client.key_value_set(f'acmelike/first_host/{number}', first)
  if _is_loopback(ours):  # This is the first host: the others tell it its address.
    seen = (
      client.blocking_key_value_get(f'acmelike/first_host/{n}', 1000 * seconds)
      for n in range(count)
    )
    ours = next((address for address in seen if not _is_loopback(address)), ours)
  gloo = _jax.make_gloo_tcp_collectives(client, hostname=ours)
  make_client = functools.partial(xla_bridge.make_cpu_client, gloo)
  xla_bridge.register_backend_factory('cpu', make_client, fail_quietly=False)


def _split(address: str) -> tuple[str, int]:
  host, _, port = address.rpartition(':')
  return host.strip('[]'), int(port)


def _route(host: str, port: int) -> tuple[str, str]:
  """Our address and the host's, on the way there. Nothing is sent."""
  error = OSError(f'{host} has no address')
  for family, kind, _, _, to in socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM):
    try:
      with socket.socket(family, kind) as trial:
        trial.connect(to)
        return trial.getsockname()[0], trial.getpeername()[0]
    except OSError as failure:
      error = failure
  raise error


def _is_loopback(address: str) -> bool:
  return ipaddress.ip_address(address).is_loopback


def _means_loopback(host: str) -> bool:
  try:
    return _is_loopback(host)
  except ValueError:
    return host.lower().startswith(('localhost', 'ip6-')) or host.endswith('.localhost')
