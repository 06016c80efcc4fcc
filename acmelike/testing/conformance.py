"""Has mypy prove that each shipped source and table fits its protocol."""

from acmelike import replay, sources
from acmelike.core import Source, Table, Tree
from acmelike.core.composition import State


def _source(kind: type[Source[State, Tree, Tree]]) -> None: ...
def _table(kind: type[Table[State, Tree]]) -> None: ...


# The wrappers in `scaling` are checked where they are given to a `Loop`.
_source(sources.EnvironmentSource)
_source(sources.EvolutionSource)
_source(sources.GuidedSource)
_source(sources.MetaGradientSource)
_table(replay.DatasetTable)
_table(replay.GenerationTable)
_table(replay.MixedTable)
_table(replay.PrioritizedTable)
_table(replay.Queue)
_table(replay.ReverbTable)
_table(replay.UniformTable)
