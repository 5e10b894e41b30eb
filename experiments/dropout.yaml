# Srivastava et al. 2014 rank four regularizers. This sweep uses a smaller network and 5,000 rows.
data:
  source: mnist
fixed:
  hidden: [256, 256]
  train_size: 5000
  batch_size: 100
  epochs: 60
  momentum: 0.9
  lr_decay: 0.98
sweep:
  - {learning_rate: [0.03, 0.1], lambda: [1e-4, 1e-3]}
  - {learning_rate: [0.03, 0.1], max_norm: [1.5, 3]}
  - {learning_rate: [0.03, 0.1], lambda: [1e-4, 1e-3], keep_prob: 0.5, input_keep_prob: 0.8}
  - {learning_rate: [0.03, 0.1], max_norm: [1.5, 3], keep_prob: 0.5, input_keep_prob: 0.8}
