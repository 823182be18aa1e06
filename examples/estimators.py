"""Constrained models in scikit-learn: choose the penalty, find influential rows, and give intervals.

Run `python examples/estimators.py`. It writes estimators.png to the current folder.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cvx_expconcave as ce
from cvx_expconcave.estimators import ConstrainedLogisticRegression, ConstrainedRidge


def diagnose(ax, strength):
    """No measurement may lower the odds of malignancy, and the worst radius counts at least as the mean."""
    X, benign = load_breast_cancer(return_X_y=True, as_frame=True)
    y = benign.map({0: "malignant", 1: "benign"})
    order = ce.Constraints(lambda w: {"order": w["worst radius"] >= w["mean radius"]})
    model = ConstrainedLogisticRegression(ce.NonNegative() & order, strength)
    make_pipeline(StandardScaler(), model).set_output(transform="pandas").fit(X, y)
    print(model.path_, model.fit_, model.influence(), sep="\n\n")
    model.path_.plot(ax).set_title("Breast cancer: the penalty by exact leave-one-out")


def forecast(ax):
    """The penalty is fixed beforehand, as the intervals' guarantee requires."""
    X, X_new, y, y_new = train_test_split(*load_diabetes(return_X_y=True, as_frame=True), random_state=0)
    model = ConstrainedRidge(ce.Box({"age": 0, "bmi": 0, "bp": 0}, {"s3": 0}), strength=0.1).fit(X, y)
    lower, upper = model.predict_interval(X_new, level=0.9)
    covered = (lower <= y_new) & (y_new <= upper)
    print(f"\nIntervals at level 0.9 cover {covered.sum()} of {len(covered)} new patients.")

    rank = np.argsort(np.argsort(model.predict(X_new)))
    ax.vlines(rank, lower, upper, color="0.8", label="90% interval")
    ax.plot(rank[covered], y_new[covered], ".", label="covered")
    ax.plot(rank[~covered], y_new[~covered], "x", color="C3", label="missed")
    ax.set(xlabel="new patients, by prediction", ylabel="progression", title="Diabetes: jackknife+")
    ax.legend()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="try three penalties instead of searching")
    strength = [0.1, 1, 10] if parser.parse_args().quick else "loo"
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
    diagnose(left, strength)
    forecast(right)
    figure.savefig("estimators.png", dpi=120)
