autoaugment:
  _target_: stoker.transforms.AutoAugment
  policy: null # the dataset's; or cifar10, imagenet, svhn
  variant: ${oc.select:autoaugment_variant,torchvision} # the cdarts experiments set it
  interpolation: null
  fill: null
