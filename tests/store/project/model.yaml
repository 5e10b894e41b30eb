data: circle
model: net.py:Net
fixed: {epochs: 4}
sweep:
  width: [4, 8]
  learning_rate: [0.03, 0.3]
