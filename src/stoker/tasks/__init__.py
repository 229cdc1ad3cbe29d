"""Tasks: what differs between classification, regression and detection, in one small object for each."""
