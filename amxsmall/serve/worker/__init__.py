"""A process that holds the models, and turns the body of a request into that of its reply."""
