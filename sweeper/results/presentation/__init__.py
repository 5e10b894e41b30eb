"""Format the results of a sweep as text, JSON, CSV and HTML."""
