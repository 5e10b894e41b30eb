"""Decides what to train next, with pure functions of the sweep file and the journal."""
