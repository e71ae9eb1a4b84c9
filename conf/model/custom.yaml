# Your own nn.Module: give model._target_=package.module.Class, and its options as model.NAME=VALUE.
family: custom
