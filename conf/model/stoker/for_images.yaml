defaults:
  - /model/timm@_here_
