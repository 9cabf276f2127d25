"""Trains a small neural network to tell two interleaved spirals apart. It needs only Python.

corral run -- python examples/train.py
"""

import argparse
import contextlib
import json
import math
import os
import random
import urllib.request
from operator import mul

HIDDEN = 24


def spirals(count, rng):
    points = []
    for index in range(count):
        label, radius = index % 2, rng.uniform(0.15, 1)
        angle = 2 * math.pi * radius + math.pi * label + rng.gauss(0, 0.2)
        points.append(((2 * radius * math.cos(angle), 2 * radius * math.sin(angle), 1.0), label))
    return points


class Network:
    """One tanh layer and a logistic output. The last input of each layer is a constant 1, for the bias."""

    def __init__(self, rng):
        self.hidden = [[rng.gauss(0, 1.5) for _ in range(3)] for _ in range(HIDDEN)]
        self.output = [rng.gauss(0, 0.1) for _ in range(HIDDEN + 1)]

    def forward(self, point):
        activations = [math.tanh(sum(map(mul, weights, point))) for weights in self.hidden] + [1.0]
        return activations, 0.5 + 0.5 * math.tanh(sum(map(mul, self.output, activations)) / 2)

    def learn(self, point, label, rate):
        """One step of gradient descent on the cross-entropy, which it returns."""
        activations, probability = self.forward(point)
        step = rate * (probability - label)
        for weights, activation, outgoing in zip(self.hidden, activations, self.output, strict=False):
            for index, value in enumerate(point):
                weights[index] -= step * outgoing * (1 - activation**2) * value
        self.output = [weight - step * activation for weight, activation in zip(self.output, activations, strict=True)]
        return -math.log(max(probability if label else 1 - probability, 1e-12))

    def accuracy(self, points):
        return sum((self.forward(point)[1] > 0.5) == label for point, label in points) / len(points)


def report_progress(fraction):
    """Shows in `corral queue`. Training goes on if the server is away."""
    if token := os.environ.get("CORRAL_TASK_TOKEN"):
        url, headers = os.environ["CORRAL_URL"] + "/v1/self/progress", {"Authorization": f"Bearer {token}"}
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with contextlib.suppress(OSError):
            without_proxy.open(urllib.request.Request(url, str(fraction).encode(), headers, method="PUT"), timeout=2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    epochs = parser.parse_args().epochs

    rng = random.Random(int(os.environ.get("CORRAL_RANK", "0")))
    training, held_out, network = spirals(1000, rng), spirals(400, rng), Network(rng)
    print(f"training on the CPU; allocated devices: {os.environ.get('CORRAL_DEVICES') or 'none'}")
    for epoch in range(1, epochs + 1):
        rng.shuffle(training)
        loss = sum(network.learn(point, label, rate=0.05) for point, label in training) / len(training)
        print(f"epoch {epoch:2}  loss {loss:.4f}  held-out accuracy {network.accuracy(held_out):.3f}")
        report_progress(epoch / epochs)

    if folder := os.environ.get("CORRAL_OUTPUT_DIR"):
        path = os.path.join(folder, f"model-{os.environ['CORRAL_RANK']}.json")
        with open(path, "w") as file:
            json.dump(vars(network), file)
        print(f"saved {path}")


if __name__ == "__main__":
    main()
