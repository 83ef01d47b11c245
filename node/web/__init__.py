"""The HTTP port: the console, DICOMweb and monitoring."""
