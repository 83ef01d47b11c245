"""The HTTP port: DICOMweb."""
