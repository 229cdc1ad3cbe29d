defaults:
  - /model/ssd_small@_here_
