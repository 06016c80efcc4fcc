"""The encoding of text that people saved."""

# Among all code pages, a short Western file is often taken for another.
_ENCODINGS = ('utf-8', 'utf-8-sig', 'utf-16', 'utf-32', 'cp1252')


def encoding_of(sample: bytes) -> str:
  import chardet

  found = chardet.detect(sample, include_encodings=_ENCODINGS, max_bytes=2**20)
  return found['encoding'] or 'utf-8'
