import shutil
import subprocess
import sys
import zipfile

from acmelike.config import recipe_files
from tests import commands


def test_a_wheel_carries_the_recipes_and_hides_no_package(tmp_path):
  ignored = shutil.ignore_patterns(
    '.*', 'runs', 'benchmarks', 'tests', 'build', '*.egg-info'
  )
  source = shutil.copytree(commands.ROOT, tmp_path / 'source', ignore=ignored)
  build = [
    sys.executable,
    '-m',
    'build',
    '--no-isolation',
    '--outdir',
    tmp_path,
    source,
  ]
  subprocess.run(build, check=True, capture_output=True)
  with zipfile.ZipFile(next(tmp_path.glob('*.whl'))) as wheel:
    wheel.extractall(tmp_path / 'site')
  assert [p.name for p in (tmp_path / 'site').iterdir() if not p.suffix] == ['acmelike']
  code = 'from acmelike.config import recipe_files as r\n'
  code += 'print(r.find("gin/cpo.gin"), *r.shipped())'
  found, *names = subprocess.check_output(
    [sys.executable, '-c', code], cwd=tmp_path / 'site', text=True
  ).split()
  assert found == str(tmp_path / 'site' / 'acmelike' / 'recipes' / 'cpo.gin')
  assert names == list(recipe_files.shipped())
  spaces = [
    sorted(path.relative_to(folder) for path in folder.rglob('*.space'))
    for folder in (tmp_path / 'site' / 'acmelike' / 'recipes', recipe_files.FOLDER)
  ]
  assert spaces[0] == spaces[1] != []


def test_the_core_install_has_no_tensorflow_or_pytorch_and_is_all_pinned():
  lines = (commands.ROOT / 'requirements' / 'core.txt').read_text().splitlines()
  pins = [line for line in lines if not line.startswith('#')]
  assert all('==' in pin for pin in pins)
  assert not [pin for pin in pins if pin.startswith(('tensorflow', 'tf-', 'torch'))]
  tested = (commands.ROOT / 'requirements' / 'test.txt').read_text().split()
  assert {pin.split()[0] for pin in pins} <= set(tested)
