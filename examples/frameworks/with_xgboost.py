"""shardfeed run fashion-mnist -- python examples/frameworks/with_xgboost.py

Inside an `xgboost.collective.CommunicatorContext`, the same lines give each worker its own share.
"""

import xgboost
from xgboost import collective

import shardfeed
from shardfeed.integrations.xgboost import DataIter

loader = shardfeed.Loader(
    batch_size=8192, format="numpy", rank=collective.get_rank(), world_size=collective.get_world_size()
)
matrix, scores = xgboost.QuantileDMatrix(DataIter(loader, label="label"), max_bin=16), {}
settings = {"objective": "multi:softprob", "num_class": 10, "max_bin": 16, "max_depth": 4}
xgboost.train(settings, matrix, num_boost_round=3, evals=[(matrix, "train")], evals_result=scores)
print("loss", scores["train"]["mlogloss"][-1])
