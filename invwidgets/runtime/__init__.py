"""What any part may use: limits, devices, hashes, files and progress."""
