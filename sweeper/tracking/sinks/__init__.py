"""Sinks read and write one kind of MLflow store. `factory.open_sink` selects the fastest that applies."""
