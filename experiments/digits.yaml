# L2, dropout, optimizer settings, initialization and bagging on scikit-learn's digits, which need no download.
data:
  source: digits
fixed:
  hidden: [100]
  epochs: 30
sweep:
  lambda: [0, 1e-4, 1e-3]
  keep_prob: [0.5, 0.8, 1]
  learning_rate: {min: 0.01, max: 0.3, scale: log, count: 3}
  momentum: [0, 0.9]
  init_scale: [0.5, 1]
  bags: [1, 5]
