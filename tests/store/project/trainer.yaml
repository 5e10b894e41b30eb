trainer: loop.py:fit
files: target.txt
metric: error
goal: min
fixed: {epochs: 5}
sweep:
  step: [0.1, 1.0]
  damping: [2, 4.0]
