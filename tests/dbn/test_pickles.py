import contextlib
import gzip
import pickle
import sys
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

import rewarm
import rewarm.dbn
from rewarm import RewarmError
from rewarm.formats.dbn.pickles import pickled, read_pickle

RANDOM = np.random.default_rng(0)
X = RANDOM.random((5, 4))
W1, C1, W2, B2 = (RANDOM.standard_normal(shape) for shape in ((3, 4), 3, (3, 3), 3))
PROBABILITIES = softmax(expit(X @ W1.T + C1) @ W2.T + B2, 1)
NAMES = {
    "dbn": "",
    "dbn.models": "BinaryRBM UnsupervisedDBN SupervisedDBNClassification SupervisedDBNRegression",
    "dbn.activations": "SigmoidActivationFunction ReLUActivationFunction",
    "tensorflow": "",
    "tensorflow.ops": "sigmoid",
}


@contextlib.contextmanager
def original():
    """Empty classes under the original's names, so that Python's own pickle can write and read its files."""
    with pytest.MonkeyPatch.context() as patch:
        classes = {}
        for module, names in NAMES.items():
            own = {name: type(name, (), {"__module__": module}) for name in names.split()}
            patch.setitem(sys.modules, module, types.SimpleNamespace(__name__=module, __spec__=None, **own))
            classes |= own
        yield types.SimpleNamespace(**classes)


def instance(cls, **attributes):
    made = cls()
    vars(made).update(attributes)
    return made


def numpy_classifier(labels, protocol=4, matrix=W1):
    with original() as dbn:
        machine = instance(
            dbn.BinaryRBM, W=matrix, c=C1, b=np.zeros(4), _activation_function_class=dbn.SigmoidActivationFunction
        )
        stack = instance(dbn.UnsupervisedDBN, rbm_layers=[machine], rbm_class=dbn.BinaryRBM, learning_rate_rbm=0.25)
        saved = {"W": W2, "b": B2, "idx_to_label_map": dict(enumerate(labels)), "dropout_p": np.float64(0.5)}
        return pickle.dumps(instance(dbn.SupervisedDBNClassification, unsupervised_dbn=stack, **saved), protocol)


def opened(tmp_path, content):
    (tmp_path / "model.pkl").write_bytes(content)
    return rewarm.dbn.load(tmp_path / "model.pkl").set_params(device="cpu")


@pytest.mark.parametrize("protocol", range(6))
def test_every_protocol_opens_with_its_columns_sorted(tmp_path, protocol):
    estimator = opened(tmp_path, numpy_classifier(np.array(["dog", "émeu", "cat"]), protocol, np.asfortranarray(W1)))
    assert estimator.classes_.tolist() == ["cat", "dog", "émeu"]
    assert (estimator.learning_rate_rbm, estimator.dropout_p, estimator.hidden_layers_structure) == (0.25, 0.5, [3])
    np.testing.assert_allclose(estimator.predict_proba(X), PROBABILITIES[:, [2, 0, 1]], atol=1e-6)


def test_python_2_text_pickles_open(tmp_path):
    def array(values):
        shape = "".join(f"L{size}L\n" for size in values.shape)
        return (
            "cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR"
            f"(I1\n({shape}tcnumpy\ndtype\n(S'f8'\nI0\nI1\ntR(I3\nS'>'\nNNNI-1\nI-1\nI0\ntbI00\n"
            f"S{repr(values.astype('>f8').tobytes())[1:]}\ntb"
        )

    text = (
        "ccopy_reg\n_reconstructor\n(cdbn.models\nBinaryRBM\nc__builtin__\nobject\nNtR(dp0\n"
        f"S'W'\n{array(W1)}sS'c'\n{array(C1)}sS'b'\n{array(np.zeros(4))}s"
        "S'_activation_function_class'\ncdbn.activations\nReLUActivationFunction\nsb."
    )
    np.testing.assert_allclose(opened(tmp_path, text.encode()).transform(X), np.maximum(X @ W1.T + C1, 0), atol=1e-6)


def test_the_tensorflow_kind_opens_with_its_output_layer_transposed(tmp_path):
    with original() as dbn:
        machine = {"W": W1.astype("f4"), "c": C1, "b": np.zeros(4), "_activation_function_class": dbn.sigmoid}
        saved = {"unsupervised_dbn": {"rbm_layers": [machine]}, "W": W2.T, "b": B2}
        classifier, regressor = pickle.dumps(saved | {"idx_to_label_map": {0: 7, 1: 5, 2: 6}}), pickle.dumps(saved)
    np.testing.assert_allclose(opened(tmp_path, classifier).predict_proba(X), PROBABILITIES[:, [1, 2, 0]], atol=1e-6)
    predictions = opened(tmp_path, gzip.compress(regressor)).predict(X)
    np.testing.assert_allclose(softmax(predictions, 1), PROBABILITIES, atol=1e-6)


def test_a_pickle_is_a_model_like_any_other(tmp_path):
    opened(tmp_path, numpy_classifier([0, 1, 2]))
    with rewarm.load(tmp_path / "model.pkl").on("cpu", "torch") as net:
        np.testing.assert_allclose(net.predict(X)["output"], PROBABILITIES, atol=1e-6)


def test_a_written_pickle_has_what_the_original_reads():
    content = pickled(read_pickle(numpy_classifier(["b", "c", "a"]), "in"), "out")
    with original() as dbn:
        loaded = pickle.loads(content)
        [machine] = loaded.unsupervised_dbn.rbm_layers
        assert (type(loaded), machine._activation_function_class) == (
            dbn.SupervisedDBNClassification,
            dbn.SigmoidActivationFunction,
        )
    assert (loaded.idx_to_label_map, loaded.p, machine.learning_rate) == ({0: "a", 1: "b", 2: "c"}, 0.5, 0.25)
    np.testing.assert_allclose(loaded.W, W2[[2, 0, 1]], rtol=1e-6)


@given(
    st.lists(st.integers(-(2**62), 2**62), min_size=3, max_size=3, unique=True)
    | st.lists(st.text("aé😀 \n\\'", max_size=4), min_size=3, max_size=3, unique=True),
    st.integers(0, 5),
)
def test_labels_and_weights_round_trip(labels, protocol):
    network = read_pickle(numpy_classifier(np.array(labels), protocol), "in")
    again = read_pickle(pickled(network, "out"), "again")
    assert network.classes == tuple(sorted(labels))
    assert again.document() == network.document()
    assert all(np.array_equal(again.weights[key], array) for key, array in network.weights.items())


def test_no_code_is_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    with pytest.raises(RewarmError, match=r"io\.open.*runs no code"):
        opened(tmp_path, pickle.dumps({"W": Trap()}))
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (numpy_classifier([0, 1, 2])[:400], "cut short"),
        (numpy_classifier([0, 1, 1]), "told apart"),
        (numpy_classifier([0, 1, 2], matrix=W1[:2]), "do not fit"),
        (numpy_classifier([0, 1, 2], matrix=W1.astype(object)), "neither numbers nor text"),
        (pickle.dumps({"rbm_layers": None}), "never fitted"),
        (pickle.dumps([1, 2]), "no fitted deep belief network"),
        (b"\x80\x04\x8e" + (2**62).to_bytes(8, "little"), "cut short"),
        (b"\x80\x02})" + b"\x85" * 50_000 + b"Ns.", "lacks 'W'"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_other_files_are_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(RewarmError, match=message):
        opened(tmp_path, content)


def test_a_pickle_can_be_trained_further_and_written_back(tmp_path):
    (tmp_path / "model.pkl").write_bytes(numpy_classifier([0, 1, 2]))
    with pytest.raises(RewarmError, match="neither data nor"):
        rewarm.train(tmp_path / "model.pkl")
    data = {"data": X, "target": np.zeros(5)}
    run = rewarm.train(tmp_path / "model.pkl", data=data, steps=20, device="cpu", seed=0, out=tmp_path / "run")
    run.model.save(tmp_path / "trained.pkl")
    trained = opened(tmp_path, (tmp_path / "trained.pkl").read_bytes())
    assert trained.predict_proba(X)[:, 0].mean() > PROBABILITIES[:, 0].mean()
