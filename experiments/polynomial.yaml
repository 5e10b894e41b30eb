# Ten noisy points near y = 2x: a line against a polynomial of degree 9. Run make_data.py first.
data:
  source: data/line.csv
  validation: data/line-validation.csv
  test: 0
  target: y
model: polynomial.py:Polynomial
fixed:
  optimizer: adam
  learning_rate: 0.03
  lr_decay: 0.9999
  batch_size: full
  epochs: 30000
  evaluate_every: 30000   # score the final epoch, not the best one
sweep:
  degree: [1, 9]
  lambda: [0, 1e-4, 1e-2]
