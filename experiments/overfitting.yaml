# Nielsen, Neural Networks and Deep Learning, chapter 3: a network overfits 1,000 rows, and L2 helps.
data:
  source: mnist
fixed:
  hidden: [30]
  activation: sigmoid
  loss: sigmoid_cross_entropy
  batch_size: 10
  init: normal
  bias_init: normal
  lambda_per_sample: true
  learning_rate: 0.5
  train_size: 1000
  epochs: 400
sweep:
  lambda: [0, 0.1]
