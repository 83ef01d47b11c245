"""A volume to findings: one subpackage for each pipeline, and the runtime that they share."""
