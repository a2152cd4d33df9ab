"""Running a model over files: planning shards, working through them and resuming."""
