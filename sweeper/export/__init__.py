"""Prediction with a sweep's model, and its export as an MLflow model that does not need sweeper."""
