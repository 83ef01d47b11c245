"""What all pipelines share: devices, model folders, networks and resampling."""
