"""A curve against a separate `standard` run at each of its budgets.

python benchmarks/curves.py MODEL DATASET [--norm L2] [-n 1000] [--skip 0]
"""

import argparse
import time

import torch

import epsball


def timed(function, *arguments, **settings):
    started = time.perf_counter()
    return function(*arguments, **settings), time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("dataset")
    parser.add_argument("--weights")
    parser.add_argument("--norm", default="Linf")
    parser.add_argument("--eps", help="The central budget; by default the data set's.")
    parser.add_argument("-n", type=int, default=1000)
    parser.add_argument("--skip", type=int, default=0, help="Start at this test image.")
    given = parser.parse_args()
    torch.set_num_threads(1)
    model = epsball.load_model(given.model, weights=given.weights)
    data = tuple(
        part[given.skip :] for part in epsball.load_data(given.dataset, given.skip + given.n)
    )
    centre = epsball.evaluate(model, given.dataset, n=4, norm=given.norm, eps=given.eps).threat
    single, once = timed(epsball.evaluate, model, data, norm=given.norm, eps=centre.eps)
    curves, seconds = timed(epsball.curve, model, data, norm=given.norm, eps=centre.eps)
    ((result,), (points,)) = curves.results.values(), curves.points.values()
    gaps = []
    for point in points[1:]:
        apart = epsball.evaluate(model, data, norm=given.norm, eps=point.eps)
        gaps.append(100 * (point.robust_accuracy - apart.robust_accuracy))
        print(f"{apart.threat}: {point.robust_accuracy:.1%}, alone {apart.robust_accuracy:.1%}")
    print(
        f"The curve is {min(gaps):+.1f} to {max(gaps):+.1f} points from separate runs, at "
        f"{result.cost.passes / single.cost.passes:.2f}x the passes and {seconds / once:.2f}x the "
        f"time of one run at {centre}."
    )


if __name__ == "__main__":
    main()
