"""quadrel.tensorflow.function, against TensorFlow."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import quadrel
import quadrel.tensorflow


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_close(found, expected):
    tf.nest.assert_same_structure(found, expected)
    for ours, theirs in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)


def network():
    tf.keras.utils.set_random_seed(0)
    layers = tf.keras.layers
    image = tf.keras.Input((16, 16, 3))
    x = layers.BatchNormalization()(layers.Conv2D(8, 3, 2, "same", use_bias=False)(image))
    x = layers.MaxPooling2D()(layers.SeparableConv2D(8, 3, activation="gelu")(x))
    x = layers.LayerNormalization()(layers.Reshape((9, 8))(x))
    x = layers.LSTM(6)(x + layers.MultiHeadAttention(2, 4)(x, x))
    return tf.keras.Model(image, layers.Dense(3, activation="softmax")(x))


def test_a_keras_model_matches_and_its_weights_are_read_at_each_call():
    model, x = network(), normal(2, 16, 16, 3)
    predict = quadrel.tensorflow.function(model)
    assert_close(predict(x), model(x))
    model.set_weights([weights * 1.5 for weights in model.get_weights()])
    assert_close(predict(x), model(x))
    assert predict.compile_count == 1
    assert predict.report().fits


def test_a_step_of_training_updates_variables():
    def train(wrap):
        model, optimizer = network(), tf.keras.optimizers.SGD(0.1, momentum=0.5)

        @wrap
        def step(x, labels):
            with tf.GradientTape() as tape:
                scores = model(x, training=True)
                loss = tf.reduce_mean(tf.losses.sparse_categorical_crossentropy(labels, scores))
            optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
            return loss

        return [
            step(normal(4, 16, 16, 3), np.int32([0, 1, 2, 0])) for _ in range(3)
        ], model.get_weights()

    assert_close(train(quadrel.tensorflow.function), train(tf.function))


def test_structures_variables_and_sizes_that_tensors_give():
    total = tf.Variable(0.0)

    def function(parts, scale, shape, offsets, repeats=2):
        total.assign_add(scale * tf.reduce_sum(parts["a"]))
        scale.assign(scale * 2)
        values, places = tf.math.top_k(parts["a"], repeats)
        return {"shaped": tf.reshape(parts["a"], shape), "top": (values, places + offsets)}

    compiled, outcomes = quadrel.tensorflow.function(function), []
    for call in (compiled, function):
        total.assign(0)
        scale = tf.Variable(1.0)
        results = [
            call({"a": normal(6, seed=seed)}, scale, tf.constant(shape), tf.constant([seed, 5]))
            for seed, shape in enumerate([[2, 3], [3, 2], [2, 3]])
        ]
        outcomes.append([results, total.numpy(), scale.numpy()])
    assert_close(*outcomes)
    assert compiled.compile_count == 2


def test_a_method_takes_a_signature():
    class Counter(tf.Module):
        def __init__(self):
            self.count = tf.Variable(0)

        @quadrel.tensorflow.function(input_signature=[tf.TensorSpec([None], tf.int32)])
        def add(self, x):
            self.count.assign_add(tf.reduce_sum(x))

    first, second = Counter(), Counter()
    assert [first.add([1, 2]), first.add([3, 4, 5]), second.add([6])] == [None] * 3
    assert (first.count.numpy(), second.count.numpy()) == (15, 6)


def test_random_numbers_differ_in_each_call_and_each_trip():
    @quadrel.tensorflow.function
    def draw():
        rows = tf.map_fn(lambda mean: tf.random.normal([4000], mean), tf.zeros(2))
        stateless = tf.random.stateless_uniform([5], [1, 2], alg="philox")
        return rows, tf.random.uniform([4000], 3, 7, tf.int32), stateless

    (rows, whole, stateless), (again, _, _) = draw(), draw()
    assert np.abs(np.corrcoef(np.vstack([rows, again])) - np.eye(4)).max() < 0.08
    np.testing.assert_allclose([np.mean(rows), np.std(rows)], [0, 1], atol=0.05)
    assert set(whole.numpy()) == {3, 4, 5, 6}
    assert_close(stateless, tf.random.stateless_uniform([5], [1, 2], alg="philox"))


def test_what_is_lacking_is_refused_by_name():
    with pytest.raises(quadrel.Unsupported, match="dynamic size"):
        quadrel.tensorflow.function(lambda x: tf.where(x > 0))(normal(4))
    with pytest.raises(quadrel.Unsupported, match="AsString"):
        quadrel.tensorflow.function(tf.strings.as_string)(normal(4))


def test_ten_gigabytes_of_random_numbers_are_summed_in_under_five():
    script = """import resource, tensorflow as tf, quadrel.tensorflow
total = lambda: tf.reduce_sum(tf.random.normal([50000, 50000]))
print(float(quadrel.tensorflow.function(total, target="m2000")()))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)"""
    total, peak = subprocess.check_output([sys.executable, "-c", script]).split()
    assert 0 < abs(float(total)) < 6 * 50000
    assert int(peak) < 5e9
