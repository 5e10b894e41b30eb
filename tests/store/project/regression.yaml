data: {source: rows.csv, target: length, drop: grade}
fixed: {hidden: [8], epochs: 8, batch_size: 16}
sweep:
  learning_rate: [0.01, 0.03]
