"""The process that runs a sweep: it calls the planner, gives jobs to the engine and writes the journal."""
