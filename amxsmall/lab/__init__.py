"""Instruments that measure the machine and the models."""
