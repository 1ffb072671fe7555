"""Trains XGBoost on a table with categories and nulls, such as Parquet in `key=value` folders.

python examples/frameworks/xgboost_from_parquet.py s3://bucket/sales/ --label sold --features price region year
"""

import argparse

import xgboost
from xgboost import collective

import shardfeed
from shardfeed.integrations.xgboost import DataIter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--label", default="label", help="a column of 0 and 1")
    parser.add_argument("--features", nargs="+", required=True)
    parser.add_argument("--where", help="such as 'year >= 2024'")
    args = parser.parse_args()

    def rows(split: str) -> DataIter:
        loader = shardfeed.Loader(
            args.source,
            split,
            columns=[args.label],
            transforms={"x": shardfeed.Stack(args.features)},
            where=args.where,
            holdout={"validation": 0.2},
            batch_size=65536,
            format="numpy",
            rank=collective.get_rank(),
            world_size=collective.get_world_size(),
        )
        return DataIter(loader, label=args.label)

    train = xgboost.QuantileDMatrix(rows("train"), enable_categorical=True)
    validation = xgboost.QuantileDMatrix(rows("validation"), ref=train, enable_categorical=True)
    settings = {"objective": "binary:logistic", "eval_metric": "error"}
    booster = xgboost.train(settings, train, num_boost_round=10, evals=[(validation, "validation")])
    gains = booster.get_score(importance_type="total_gain")
    print("features, by their gain:", *sorted(gains, key=gains.get, reverse=True))


if __name__ == "__main__":
    main()
