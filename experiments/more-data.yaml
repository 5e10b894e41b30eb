# Accuracy against training set size, with and without augmentation by shifts of one or two pixels.
data:
  source: mnist
fixed:
  hidden: [100]
  epochs: 30
  learning_rate: 0.05
  momentum: 0.9
  lr_decay: 0.92
  lambda: 1e-4
sweep:
  train_size: [500, 2000, 10000, 50000]
  shift: [0, 1, 2]
