data: {source: rows.csv, target: grade}
fixed: {hidden: [8], epochs: 20, batch_size: 16}
sweep:
  learning_rate: [0.03, 0.1]
  lambda: [0, 1e-3]
