defaults:
  - /model/detector@_here_
