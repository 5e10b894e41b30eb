data: circle
fixed: {hidden: [6], epochs: 9, optimizer: adam}
sweep:
  learning_rate: {min: 0.001, max: 0.1, scale: log}
  lambda: {min: 0, max: 0.01}
search: {method: tpe, candidates: 16}
halving: {min_epochs: 3, factor: 3}
