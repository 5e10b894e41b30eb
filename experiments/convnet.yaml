# A custom model, on 10,000 MNIST rows.
data:
  source: mnist
model: convnet.py:ConvNet
fixed:
  train_size: 10000
  epochs: 8
  evaluate_every: 2
  learning_rate: 0.02
  momentum: 0.9
  lr_decay: 0.8
sweep:
  channels: [4, 12]
  keep_prob: [0.6, 1]
