defaults:
  - /model/segmenter@_here_
