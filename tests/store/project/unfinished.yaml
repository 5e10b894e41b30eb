data: circle
metric: val_loss
fixed: {hidden: [4], epochs: 500, evaluate_every: 10, batch_size: 4, momentum: 0.5}
sweep:
  learning_rate: [0.001, 0.003]
  keep_prob: [0.9, 1]
