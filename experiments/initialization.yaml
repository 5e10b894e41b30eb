# Nielsen, chapter 3: initial weights with standard deviation 1/√fan_in converge faster than with 1.
data:
  source: mnist
fixed:
  activation: sigmoid
  loss: sigmoid_cross_entropy
  batch_size: 10
  bias_init: normal
  lambda: 5
  lambda_per_sample: true
  learning_rate: 0.1
sweep:
  - {hidden: [[30]], epochs: 30, init: [normal, fan_in]}
  - {hidden: [[100]], epochs: 60, init: fan_in}
