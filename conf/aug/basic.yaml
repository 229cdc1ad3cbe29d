basic: null # the dataset's crop and flip, which every option but none has
