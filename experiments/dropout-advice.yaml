# Srivastava et al. 2014 advise keep_prob 0.5 to 0.8, 10 to 100 times the learning rate, momentum 0.95 to 0.99, max-norm 3 to 4.
data:
  source: mnist
fixed:
  hidden: [128, 128]
  train_size: 5000
  batch_size: 100
  epochs: 40
  lr_decay: 0.97
sweep:
  keep_prob: [0.3, 0.5, 0.8, 1]
  learning_rate: [0.003, 0.01, 0.03, 0.1, 0.3]
  momentum: [0.9, 0.95, 0.99]
  max_norm: [3.5, none]
