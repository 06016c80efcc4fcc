"""Sources: from parameters to items."""

from acmelike.sources.environment import EnvironmentSource
from acmelike.sources.recording import record_episodes

__all__ = ['EnvironmentSource', 'record_episodes']
