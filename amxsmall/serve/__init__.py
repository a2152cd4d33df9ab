"""Models over HTTP. One process, the front, speaks HTTP and keeps the limits; workers run the models.

So a refusal never waits for a kernel, and a worker that dies takes only its own requests with it.
"""
