"""Whole fits of the deep belief network estimators, against scikit-learn's."""

import warnings

import numpy as np

from benchmarks.harness import OURS, Contender, Workload

DIGITS_SETTINGS = {
    "hidden_layers_structure": [256, 256],
    "learning_rate_rbm": 0.05,
    "learning_rate": 0.1,
    "n_epochs_rbm": 10,
    "n_iter_backprop": 100,
    "batch_size": 32,
    "activation_function": "relu",
    "dropout_p": 0.2,
}
DIGITS_ACCURACY = 0.98


def binary_patterns(count=16_000, features=784):
    """Noisy copies of a few prototypes, about as dense as binarised MNIST."""
    random = np.random.default_rng(0)
    prototypes = random.random((20, features)) < 0.13
    flipped = random.random((count, features), np.float32) < 0.02
    return (prototypes[random.integers(20, size=count)] ^ flipped).astype(np.float32)


def require(holds, message):
    if not holds:
        raise AssertionError(f"{message}, so the timing would prove nothing")


def workloads(context):
    device = "opencl" if (context.device, context.engine) == ("cpu", "opencl") else context.device

    def machine(stack):
        from scipy.special import expit
        from sklearn.neural_network import BernoulliRBM

        from rewarm.dbn import BinaryRBM

        samples = binary_patterns()
        ours = BinaryRBM(256, learning_rate=0.05, batch_size=64, verbose=False, device=device, random_state=0)
        peer = BernoulliRBM(256, learning_rate=0.05, batch_size=64, n_iter=ours.n_epochs, random_state=0)
        rebuilt = expit(ours.fit(samples).transform(samples[:500]) @ ours.W + ours.b)
        require(((rebuilt > 0.5) == samples[:500]).mean() > 0.95, "The machine has not learned the patterns")
        return [
            Contender(OURS, lambda: ours.fit(samples), engine=ours.placement_.engine),
            Contender("BernoulliRBM", lambda: peer.fit(samples)),
        ]

    def digits(stack):
        from sklearn.datasets import load_digits
        from sklearn.model_selection import train_test_split
        from sklearn.neural_network import BernoulliRBM, MLPClassifier
        from sklearn.pipeline import make_pipeline

        from rewarm.dbn import SupervisedDBNClassification

        images, labels = load_digits(return_X_y=True)
        split = train_test_split((images / 16).astype(np.float32), labels, test_size=0.2, random_state=0)
        training, testing = split[::2], split[1::2]
        ours = SupervisedDBNClassification(**DIGITS_SETTINGS, verbose=False, device=device)
        scores = [ours.set_params(random_state=seed).fit(*training).score(*testing) for seed in range(5)]
        require(np.median(scores) >= DIGITS_ACCURACY, f"The accuracies are only {scores}")

        # The nearest that scikit-learn has: the same epochs over layers of the same sizes, without dropout.
        machines = make_pipeline(*(BernoulliRBM(256, learning_rate=0.05, batch_size=32) for _ in range(2)))
        network = MLPClassifier(
            (256, 256), solver="sgd", momentum=0, learning_rate_init=0.1, batch_size=32, max_iter=100
        ).set_params(n_iter_no_change=100)
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        return [
            Contender(OURS, lambda: ours.fit(*training), engine=ours.placement_.engine),
            Contender("BernoulliRBM + MLPClassifier", lambda: (machines.fit(training[0]), network.fit(*training))),
        ]

    yield Workload("Fit BinaryRBM 784 x 256, batch 64, 10 epochs of 16,000", machine, 2.0, rounds=3)
    yield Workload("Fit the DBN digits example", digits, rounds=3)
