from importlib.machinery import PathFinder

import torch

torch.ops.load_library(PathFinder.find_spec("_C", __path__).origin)
factor = torch.ops.hip_scale.factor
