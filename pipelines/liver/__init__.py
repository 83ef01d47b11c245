"""The eight Couinaud segments of the liver, from a CT."""
