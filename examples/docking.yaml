steps: 100000
callbacks: [docking.py:curriculum]
env:
  id: docking.py:Docking
  kwargs: {winds: train, distance: 2}
  summed_metrics: [fuel]
eval:
  metric: is_success
  solved_score: 0.9
  env:
    kwargs: {winds: test, distance: 8}
