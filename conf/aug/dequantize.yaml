dequantize:
  _target_: stoker.transforms.Dequantize
  evaluation: false
