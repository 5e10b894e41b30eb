"""Reading, splitting and encoding data. Importing this package loads nothing heavy."""
