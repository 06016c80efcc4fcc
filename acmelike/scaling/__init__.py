"""The same loop, on several devices or with its source in other processes."""

from acmelike.scaling.devices import Devices
from acmelike.scaling.ray_workers import RayWorkers

__all__ = ['Devices', 'RayWorkers']
