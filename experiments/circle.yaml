# A 2-10-10-1 network on 200 noisy points around the unit circle, with and without L2.
data:
  source: circle
fixed:
  hidden: [10, 10]
  loss: mse
  init: truncated_normal
  init_scale: 0.1
  bias_init: 0.1
  optimizer: adam
  learning_rate: 0.01
  batch_size: full
  epochs: 30000
sweep:
  lambda: [0, 0.001, 0.01]
