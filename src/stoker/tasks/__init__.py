"""Tasks: what differs between classification, regression, detection and segmentation, in one small object for each."""
