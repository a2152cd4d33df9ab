"""Labelled data as other tools write it, each adapted to rows with a text and its labels or spans."""
