"""DICOM files to a volume, and findings to DICOM objects."""
