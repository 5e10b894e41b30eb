# Bagging against label noise: 30% of the training labels are wrong. Run make_data.py first.
data:
  source: data/noisy-digits.npz
  test: 0
fixed:
  hidden: [100]
  epochs: 100
  learning_rate: 0.03
  momentum: 0.9
sweep:
  bags: [1, 3, 10, 25]
  bag_combine: [mean, vote]
replicates: 3
