"""The code that applies a stored schema and model to raw rows.

Every export contains an unchanged copy of this package under another name, so its modules import each other
relatively and import nothing else of sweeper. Importing the package loads neither pandas nor torch.
"""
