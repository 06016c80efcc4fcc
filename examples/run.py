"""Trains an agent: python examples/run.py --gin_files=gin/cpo.gin"""

import sys

from acmelike import cli

if __name__ == '__main__':
  cli.main(['train', *sys.argv[1:]])
