"""Configuration, receiving, job state, scheduling, delivery and the command line."""
