"""Sources: from parameters to items."""

from acmelike.sources.environment import EnvironmentSource

__all__ = ['EnvironmentSource']
