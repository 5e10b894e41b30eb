data: circle
fixed: {hidden: [6], epochs: 6}
sweep:
  learning_rate: [0.03, 0.3]
  keep_prob: [0.8, 1]
  bags: [1, 3]
finalists: 2
replicates: 3
