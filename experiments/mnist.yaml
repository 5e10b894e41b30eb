# L2, dropout, optimizer settings, initialization and bagging on all of MNIST.
data:
  source: mnist
fixed:
  hidden: [100]
  epochs: 10
  batch_size: 64
sweep:
  lambda: [0, 1e-4]
  keep_prob: [0.8, 1]
  learning_rate: [0.03, 0.1]
  momentum: [0, 0.9]
  init_scale: [0.5, 1]
  bags: [1, 3]
