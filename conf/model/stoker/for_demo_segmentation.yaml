defaults:
  - /model/segmenter_small@_here_
