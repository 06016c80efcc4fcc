import subprocess
import sys

_PROGRAM = """
import sys, acmelike.experiment.training
print(any(x.startswith(('distrax', 'tensorflow_probability')) for x in sys.modules))
import distrax, numpy, rlax
print(distrax.__file__ is not None, *rlax.softmax().probs(numpy.zeros(2)))
"""


def test_training_imports_no_distrax_and_both_it_and_rlax_still_work():
  output = subprocess.check_output([sys.executable, '-c', _PROGRAM], text=True)
  assert output.split() == ['False', 'True', '0.5', '0.5']
