# Nielsen, chapter 3: L2 on all 50,000 rows.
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
  epochs: 30
sweep:
  lambda: [0, 5]
