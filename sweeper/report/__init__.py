"""Render a sweep as one self-contained HTML page."""
