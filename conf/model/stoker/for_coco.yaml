defaults:
  - /model/ssd@_here_
