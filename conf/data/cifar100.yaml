defaults:
  - stoker/cifar@_here_
  - _self_

name: cifar100
