"""Keras 3 on JAX, with Quadrel as JAX's only platform."""

import json
import os
import subprocess
import sys

import numpy as np

SCRIPT = """import json, jax, keras, numpy as np
keras.utils.set_random_seed(0)
layers = keras.layers
model = keras.Sequential([
    keras.Input((12, 12, 1)), layers.Conv2D(4, 3, strides=2, padding="same"),
    layers.BatchNormalization(), layers.ReLU(), layers.MaxPooling2D(), layers.Flatten(),
    layers.Dropout(0.2), layers.Dense(3, activation="softmax"),
])
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
x = np.random.default_rng(0).normal(size=(32, 12, 12, 1)).astype(np.float32)
history = model.fit(x, x[:, :3, 0, 0].argmax(1), batch_size=16, epochs=10, verbose=0).history
(device,) = model.weights[0].value.devices()
print(json.dumps([device.platform, history["loss"], model.predict(x, verbose=0).tolist()]))"""


def fit(platform):
    environment = {**os.environ, "KERAS_BACKEND": "jax", "JAX_PLATFORMS": platform}
    return json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment))


def test_fit_follows_the_cpu_for_20_steps():
    (platform, losses, scores), (_, expected, expected_scores) = fit("quadrel"), fit("cpu")
    assert platform == "quadrel"
    np.testing.assert_allclose(losses, expected, rtol=1e-3)
    np.testing.assert_allclose(scores, expected_scores, atol=2e-2)
