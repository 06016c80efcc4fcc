from acmelike.utils.progress import Progress


def test_a_line_has_each_named_cost(capsys):
  progress = Progress(0, 10)
  progress.note({'train/return': 3, 'train/cost/heat': 2, 'train/cost/wear': 0.5})
  progress.show(10)
  assert '10/10 steps, return 3, heat 2, wear 0.5, ' in capsys.readouterr().err
