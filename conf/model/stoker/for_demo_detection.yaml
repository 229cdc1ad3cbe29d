defaults:
  - /model/detector_small@_here_
