"""The messages of Reverb 0.14's service. Only numbers and types reach the wire."""

import types
from typing import Any

from acmelike.errors import import_extra

# Each field is 'number name type', with * after a type that repeats.
_SCHEMA = {
  'Empty': '',
  'Dimension': '1 size int64',
  'Shape': '2 dimensions Dimension*',
  'Tensor': '1 dtype int32, 2 shape Shape, 4 content bytes',
  'Tensors': '1 tensors Tensor*',
  'Chunk': '1 key uint64, 4 delta_encoded bool, 5 data Tensors',
  'Slice': '1 chunk uint64, 2 offset int32, 3 length int32, 4 index int32',
  'Column': '1 slices Slice*, 2 squeeze bool',
  'Trajectory': '1 columns Column*',
  'Item': '1 key uint64, 8 trajectory Trajectory',
  'InsertResponse': '1 keys uint64*',
  'Timeout': '1 milliseconds int64',
  'SampleRequest': '1 table string, 2 num_samples int64, 3 timeout Timeout',
  'SampleInfo': '1 item Item, 2 probability double',
  'Entry': '1 info SampleInfo, 2 chunks Chunk*, 3 is_last bool',
  'SampleResponse': '1 entries Entry*',
  # The same bytes read another way. Protobuf merges a message that comes again, and so
  # these give one list for each field, with no Python object for each entry.
  'MergedItems': '1 keys uint64*',
  'MergedInfos': '1 items MergedItems, 2 probabilities double*',
  'MergedChunks': '5 data bytes*',
  'MergedEntries': '1 infos MergedInfos, 2 chunks MergedChunks',
  'MergedResponse': '1 entries MergedEntries',
  'Update': '1 key uint64, 2 priority double',
  'MutateRequest': '1 table string, 2 updates Update*',
  'ResetRequest': '1 table string',
  'CheckpointResponse': '1 path string',
  'Prioritized': '1 exponent double',
  'Heap': '1 is_min bool',
  'Selector': '1 fifo bool, 2 uniform bool, 3 prioritized Prioritized, 4 heap Heap, '
  '6 lifo bool',
  'Calls': '2 completed int64',
  'Limiter': '1 samples_per_insert double, 2 min_diff double, 3 max_diff double, '
  '4 min_size int64, 5 inserts Calls, 6 samples Calls',
  'TensorSpec': '1 name string, 2 shape Shape, 3 dtype int32',
  'Values': '1 values Structure*',
  'Pair': '1 key string, 2 value Structure',
  'Dictionary': '1 pairs Pair*',
  'NamedTuple': '2 pairs Pair*',
  'Structure': '33 tensor TensorSpec, 35 bounded TensorSpec, 51 list Values, '
  '52 tuple Values, 53 dictionary Dictionary, 54 named_tuple NamedTuple',
  'TableInfo': '1 sampler Selector, 2 remover Selector, 3 max_size int64, '
  '4 max_times_sampled int32, 5 limiter Limiter, 6 signature Structure, '
  '7 size int64, 8 name string',
  'ServerInfo': '2 tables TableInfo*',
}


def _build() -> Any:
  descriptor_pb2, descriptor_pool, message_factory = (
    import_extra(f'google.protobuf.{name}', 'reverb')
    for name in ('descriptor_pb2', 'descriptor_pool', 'message_factory')
  )
  file = descriptor_pb2.FileDescriptorProto(name='reverb.proto', syntax='proto3')
  for name, fields in _SCHEMA.items():
    message = file.message_type.add(name=name)
    for number, field_name, kind in (x.split() for x in fields.split(',') if x):
      label = 'LABEL_REPEATED' if '*' in kind else 'LABEL_OPTIONAL'
      kind = kind.rstrip('*')
      nested = {'type': 'TYPE_MESSAGE', 'type_name': f'.{kind}'}
      typed = nested if kind in _SCHEMA else {'type': f'TYPE_{kind.upper()}'}
      message.field.add(name=field_name, number=int(number), label=label, **typed)
  pool = descriptor_pool.DescriptorPool()
  pool.Add(file)
  return types.SimpleNamespace(
    **{
      name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
      for name in _SCHEMA
    }
  )


pb = _build()
