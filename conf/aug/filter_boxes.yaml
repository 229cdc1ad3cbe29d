filter_boxes: # takes the place of the recipe's own
  _target_: stoker.transforms.FilterBoxes
  min_size: 1.0
  min_visible: 0.0
  max_aspect: null
