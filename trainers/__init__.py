"""Training on stacked tensors. Imports torch and numpy only, and itself only by relative imports."""
