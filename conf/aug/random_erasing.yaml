random_erasing:
  _target_: stoker.transforms.RandomErasing
  p: 0.5
  scale: [0.02, 0.33]
  ratio: [0.3, 3.3]
  value: 0.0 # or random
