none: null # your own goes in as +callbacks.mine._target_=MODULE.CLASS
