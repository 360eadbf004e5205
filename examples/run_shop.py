"""Runs an exported policy in the shop, without Rollick or torch.

Usage: python examples/run_shop.py shop.onnx
"""

import sys

import numpy as np
import onnxruntime
from shop import mean_profit, rule_of_thumb

model = onnxruntime.InferenceSession(sys.argv[1])


def agent(observation):
    batch = {f"obs.{name}": np.asarray(value)[None] for name, value in observation.items()}
    (actions,) = model.run(["action"], batch)
    return actions[0]


print(f"Rule of thumb: {mean_profit(rule_of_thumb):.0f} cents")
print(f"TrainedPolicy: {mean_profit(agent):.0f} cents")
