# Every setting and its default is in nmt/config.py. This file only names the groups; later ones win.
defaults:
  - model: null
  - data: null
  - experiment: null
  - workload: null
  - sweep: null
