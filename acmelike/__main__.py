import os
import sys

if __name__ == '__main__':
  # `python -m` puts the working directory first, where a run's files could pose as
  # libraries. Gin files still find their modules there.
  if sys.path[0] == os.getcwd() != os.path.dirname(os.path.dirname(__file__)):
    del sys.path[0]
  from acmelike.cli import main

  main()
