"""Builds the acmelike package."""

import pathlib
import re
import shutil

import setuptools
from setuptools.command.build_py import build_py

ROOT = pathlib.Path(__file__).parent

CORE = [
  'absl-py>=2.3.1',
  'chardet>=7.8',
  'chex>=0.1.90',
  'dm-env>=1.6',
  'dm-haiku>=0.0.17',
  'filelock>=4.7',
  'gin-config>=0.5,<0.6',
  'h5py>=3.11',
  'jax>=0.10.2',
  'matplotlib>=3.8.4',
  'ml_dtypes!=0.7.0',  # For JAX. That release takes a second to import.
  'numpy>=2.2',
  'optax>=0.2.9',
  'pyarrow>=17',
  'python-dateutil>=2.9',
  'rlax>=0.1.9',
  'scipy>=1.14',
  'tensorboardX>=2.6',
  'tensorstore>=0.1.74',
  'tqdm>=4.66',
]

EXTRAS = {
  'gymnasium': ['gymnasium>=1.1', 'cloudpickle>=3'],
  'mujoco': ['gymnasium[mujoco]>=1.1', 'cloudpickle>=3'],
  'dm_control': ['dm-control>=1.0.30', 'cloudpickle>=3'],
  'envpool': ['envpool>=1.2'],
  'robotics': ['gymnasium-robotics>=1.4', 'cloudpickle>=3'],
  'gymnax': ['gymnax>=1'],
  'bsuite': ['bsuite>=0.3.6', 'cloudpickle>=3'],
  'reverb': ['grpcio>=1.60', 'protobuf>=4.25', 'cramjam>=2.8'],
  'export': ['flatbuffers>=24', 'onnx>=1.17'],
  'wandb': ['wandb>=0.32'],
  'xland': ['xminigrid>=0.9.3'],
  'mjx': ['mujoco-mjx>=4.2'],
  'brax': ['brax>=0.14.2', 'mujoco-mjx>=4.2'],
  'playground': ['playground>=0.2', 'mujoco-mjx>=4.2'],
  'tune': ['optuna>=5.1'],
  'excel': ['python-calamine>=0.12'],
  'docs': ['mkdocs>=1.6,<2', 'mkdocs-material>=9.6', 'mkdocstrings-python>=2'],
  'video': ['imageio-ffmpeg>=0.5', 'pygame-ce>=2.5'],
}
EXTRAS['ray'] = [*EXTRAS['reverb'], 'ray>=2.61', 'cloudpickle>=3']
EXTRAS['test'] = [
  *sorted({need for name in EXTRAS.keys() - {'dm_control'} for need in EXTRAS[name]}),
  'dm-control; python_version < "3.13"',  # Its labmaze has no wheels after that.
  'build',
  'import-linter',
  'minari[arrow,hdf5]',
  'mypy',
  'onnxruntime',
  'openpyxl',
  'pytest',
  'pytest-xdist',
  'ruff',
  'setuptools',
  'tensorboard',
]


class BuildWithRecipes(build_py):
  """Ships gin/ as acmelike/recipes/: a top-level `gin` would hide gin-config."""

  def run(self) -> None:
    super().run()
    if not self.editable_mode:
      target = pathlib.Path(self.build_lib, 'acmelike', 'recipes')
      shutil.rmtree(target, ignore_errors=True)
      shutil.copytree(ROOT / 'gin', target)


def _version() -> str:
  source = (ROOT / 'acmelike' / '__init__.py').read_text(encoding='utf-8')
  return re.findall(r"^__version__ = '(.+)'$", source, re.MULTILINE)[0]


setuptools.setup(
  name='acmelike',
  version=_version(),
  description='Modular reinforcement learning on JAX, on one actor/learner loop.',
  long_description=(ROOT / 'README.md').read_text(encoding='utf-8'),
  long_description_content_type='text/markdown',
  python_requires='>=3.11',
  packages=setuptools.find_packages(include=['acmelike', 'acmelike.*']),
  package_data={'acmelike': ['py.typed', 'runs/shipped_rule.npz']},
  install_requires=CORE,
  extras_require=EXTRAS,
  entry_points={'console_scripts': ['acmelike = acmelike.cli:main']},
  cmdclass={'build_py': BuildWithRecipes},
)
