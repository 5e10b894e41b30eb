# A custom training loop, with its own data, parameters and metric.
trainer: boosting.py:fit
metric: error
goal: min
sweep:
  shrinkage: [0.01, 0.03, 0.1]
  depth: [1, 2, 4]
