"""State between runs, against ONNX Runtime with the state passed by hand."""

import re

import numpy as np
import pytest
import small_models as models
from small_models import assert_close, normal, reference, save

import quadrel

CACHE = {"present.*": "past.*"}
POSITIONS = {
    "given": "at = Identity(position_ids)",
    "counted": """before = Shape<start = 1, end = 2>(past_key)
                  at = Add(before, position_ids)""",
}


def decoder(positions="given", masked="-1e9"):
    """One head of attention over its past."""
    model = models.parse(
        f"""(int64[batch, tokens] ids, int64[batch, total] attention_mask,
             int64[batch, tokens] position_ids,
             float[batch, past, 8] past_key, float[batch, past, 8] past_value)
            => (float[batch, tokens, 8] y,
                float[batch, total, 8] present_key, float[batch, total, 8] present_value) {{
            {POSITIONS[positions]}
            words = Gather(table, ids)  places = Gather(table, at)  x = Add(words, places)
            key = MatMul(x, wk)  present_key = Concat<axis = 1>(past_key, key)
            value = MatMul(x, wv)  present_value = Concat<axis = 1>(past_value, value)
            keys = Transpose<perm = [0, 2, 1]>(present_key)  scores = MatMul(x, keys)
            row = Unsqueeze(attention_mask, middle)  kept = Cast<to = 9>(row)
            zero = Constant<value_float = 0.0>()  low = Constant<value_float = {masked}>()
            bias = Where(kept, zero, low)  biased = Add(scores, bias)
            shares = Softmax(biased)  y = MatMul(shares, present_value) }}""",
        table=normal(1024, 8) / 2,
        wk=normal(8, 8, seed=1) / 4,
        wv=normal(8, 8, seed=2),
        middle=np.array([1]),
    )
    names = [f"{time}_{part}" for time in ("past", "present") for part in ("key", "value")]
    return models.renamed(model, **{name: name.replace("_", ".") for name in names})


class Conversation:
    """Gives a session and ONNX Runtime the same tokens, and compares them."""

    def __init__(self, model, **options):
        self.model = model
        self.session = quadrel.InferenceSession(model, state=CACHE, **options)
        self.past = dict.fromkeys(("past.key", "past.value"), normal(2, 0, 8))

    def inputs(self, tokens):
        length = self.past["past.key"].shape[1]
        mask = np.ones((2, length + tokens), np.int64)
        mask[1, 1:2] = 0
        places = np.tile(np.arange(length, length + tokens), (2, 1))
        return {"ids": (places * [[7], [3]]) % 50, "attention_mask": mask, "position_ids": places}

    def say(self, tokens, names=("y",)):
        inputs = self.inputs(tokens)
        y, key, value = reference(self.model, inputs | self.past)
        expected = {"y": y, "present.key": key, "present.value": value}
        assert_close(self.session.run(names, inputs), [expected[name] for name in names])
        self.past = {"past.key": key, "past.value": value}
        return self.session.report().to_dict()


def capacity_in(report):
    said = re.search(r"capacity of (\d+)", " ".join(report["assumptions"]))
    return said and int(said[1])


@pytest.mark.parametrize("positions", POSITIONS)
@pytest.mark.parametrize("masked", ["-1e9", "0.0"])
def test_a_longer_past_needs_no_new_variant(device, positions, masked):
    talk = Conversation(decoder(positions, masked), device=device)
    talk.say(5)
    reports = [talk.say(1) for _ in range(12)]
    assert talk.session.compile_count == 2
    assert [report["options"]["shapes"]["past.key"][1] for report in reports] == [*range(5, 17)]
    talk.say(1, ("present.value", "y", "present.key"))


def test_state_moves_between_variants_and_grows(device):
    talk = Conversation(decoder(), device=device)
    capacities = [capacity_in(talk.say(tokens)) for tokens in (250, 1, 3, 1, 1, 1)]
    assert capacities == [None, 256, 256, 256, 256, 512]


def test_a_step_past_a_fixed_capacity_is_refused_and_loses_nothing(device):
    talk = Conversation(decoder(), dims={"past": 4}, device=device)
    with pytest.raises(quadrel.InputError, match="capacity was set to 5"):
        talk.session.run(None, talk.inputs(6))
    talk.say(3)
    with pytest.raises(quadrel.InputError, match="6 long, and its capacity was set to 5"):
        talk.session.run(None, talk.inputs(3))
    talk.say(1)
    talk.say(1, ("y", "present.key"))


def test_check_reports_the_step_that_a_session_runs():
    talk = Conversation(decoder(), dims={"past": 4})
    for tokens in (3, 1, 1):
        report = talk.say(tokens)
    dims = {"batch": 2, "past": 4, "tokens": 1, "total": 5}
    assert report == quadrel.check(decoder(), state=CACHE, dims=dims).to_dict()


def test_a_graph_that_a_capacity_could_change_is_compiled_for_each_length(device):
    model = models.parse(
        """(float[1, tokens] x, float[1, past] before) => (float[1, total] after, float[1, 1] y) {
            after = Concat<axis = 1>(before, x)
            top, places = TopK<largest = 0>(after, one)  y = Identity(top) }""",
        one=np.array([1]),
    )
    state = {"after": "before"}
    session = quadrel.InferenceSession(model, state=state, device=device)
    values = np.abs(normal(1, 4)) + 1
    for i in range(4):
        assert_close(
            session.run(["y"], {"x": values[:, i : i + 1]}), [values[:, : i + 1].min(1)[None]]
        )
    checked = quadrel.check(model, state=state, dims={"tokens": 1, "past": 3})
    for report in (session.report(), checked):
        assert "each length of the state is compiled for" in " ".join(
            report.to_dict()["assumptions"]
        )


def test_bench_and_a_change_of_provider_keep_the_state(device):
    talk = Conversation(decoder(), device=device)
    talk.say(4)
    talk.say(1)
    for transfers in (False, True):
        talk.session.bench(talk.inputs(1) | talk.past, iterations=2, warmup=1, transfers=transfers)
        talk.say(1)
    talk.session.set_providers(["CPUExecutionProvider"])
    talk.say(1, ("y", "present.key"))


@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_state_at_a_lower_precision(device, precision):
    talk = Conversation(decoder(), device=device, precision=precision)
    for tokens in (4, 1, 1):
        inputs = talk.inputs(tokens)
        expected = reference(talk.model, inputs | talk.past)
        found = talk.session.run(["y", "present.key", "present.value"], inputs)
        for got, wanted in zip(found, expected, strict=True):
            assert got.dtype == np.float32
            np.testing.assert_allclose(got, wanted, atol=0.02 if precision == "f16" else 0.15)
        talk.past = dict(zip(talk.past, expected[1:], strict=True))


def test_state_is_set_reset_and_survives_a_wrong_input(device):
    talk = Conversation(decoder(), device=device)
    talk.say(4)
    earlier = talk.past
    talk.say(1)
    for wrong in ({"ids": [[5000], [0]]}, {"attention_mask": [[1] * 9] * 2}):
        with pytest.raises(quadrel.InputError):
            talk.session.run(None, talk.inputs(1) | wrong)
    talk.say(1)

    talk.past = earlier
    inputs = talk.inputs(1) | earlier
    y, *present = talk.session.run(None, inputs)
    assert_close([y], reference(talk.model, inputs)[:1])
    assert present == [None, None]

    talk.session.reset_state()
    talk.past = dict.fromkeys(earlier, normal(2, 0, 8))
    talk.say(2)
    talk.say(1)


def recurrence():
    return models.parse(
        """(float[batch, 64] x, float[batch, 64] a, float[batch, 64] b, int64 count)
           => (float[batch, 64] next_a, float[batch, 1] y, float[batch, 64] next_b, int64 more) {
            mixed = MatMul(b, w)  sum = Add(mixed, x)  next_a = Tanh(sum)  next_b = Identity(a)
            y = ReduceSum(next_a, last)  more = Add(count, one) }""",
        w=normal(64, 64) / 8,
        last=np.array([-1]),
        one=np.array(1),
    )


RECURRENT = {"next_*": "*", "more": "count"}


def test_state_of_one_shape_starts_at_zero(device):
    session = quadrel.InferenceSession(recurrence(), state=RECURRENT, device=device)
    state = {"a": 0 * normal(3, 64), "b": 0 * normal(3, 64), "count": np.array(0)}
    for step in range(5):
        inputs = {"x": normal(3, 64, seed=step)}
        state["a"], y, state["b"], state["count"] = reference(recurrence(), inputs | state)
        assert session.verify(inputs) is None
        assert_close(session.run(["y", "more"], inputs), [y, state["count"]])


def test_state_survives_a_fault_that_the_device_finds(device):
    model = models.parse(
        """(int64[1] i, float[4] sum) => (float[4] more) {
            at = Neg(i)  row = Gather(table, at)  one = Constant<value_float = 1.0>()
            step = Add(row, one)  more = Add(sum, step) }""",
        table=normal(3),
    )
    session = quadrel.InferenceSession(model, state={"more": "sum"}, device=device)
    session.run(None, {"i": [0]})
    with pytest.raises(quadrel.InputError, match="range"):
        session.run(None, {"i": [9]})
    assert_close(session.run(["more"], {"i": [0]}), [np.full(4, 2 * (normal(3)[0] + 1))])


def test_a_fault_after_a_write_in_place_is_never_silent(device):
    model = models.parse(
        """(int64[2] i, float[2] x, float[4] slots) => (float[4] next) {
            at = Neg(i)  next = ScatterElements(slots, at, x) }"""
    )
    session = quadrel.InferenceSession(model, state={"next": "slots"}, device=device)
    session.run(None, {"i": [0, -1], "x": [1, 2]})
    with pytest.raises(quadrel.InputError, match="range"):
        session.run(None, {"i": [-2, -9], "x": [3, 4]})
    with pytest.raises(quadrel.InputError, match="a run failed"):
        session.run(None, {"i": [0, -1], "x": [1, 2]})
    session.reset_state()
    assert_close(session.run(["next"], {"i": [-2, -3], "x": [5, 6]}), [np.float32([0, 0, 5, 6])])


def test_state_is_kept_where_data_decides_a_size(device):
    model = models.parse(
        """(float[4] x, int64 count) => (int64 more, int64[1, n] at) {
            at = NonZero(x)  size = Size(at)  more = Add(count, size) }"""
    )
    session = quadrel.InferenceSession(model, state={"more": "count"}, device=device)
    totals = [
        session.run(["more"], {"x": x})[0] for x in ([1, 0, 2, 0], [1, 1, 1, 0], [0, 3, 3, 0])
    ]
    assert totals == [2, 5, 7]


def test_state_takes_inputs_that_are_on_the_gpu(device):
    if device != "cuda":
        pytest.skip("it is about tensors on a GPU")
    talk = Conversation(decoder(), device=device)
    for tokens in (3, 1, 1, 2, 1):
        inputs = talk.inputs(tokens)
        y, *present = reference(talk.model, inputs | talk.past)
        talk.past = dict(zip(talk.past, present, strict=True))
        on_gpu = {
            name: quadrel.OrtValue.ortvalue_from_numpy(one, "cuda") for name, one in inputs.items()
        }
        assert_close([talk.session.run(["y"], on_gpu)[0].numpy()], [y])
    talk.say(1, ("y", "present.key"))


def test_the_command_takes_state(command, tmp_path):
    flags = [save(recurrence(), tmp_path / "m.onnx"), "--dim", "batch=64"]
    state = ["--state", "next_a=a", "--state", "next_b=b"]
    assert command.json("run", *flags, *state, "-o", "kept.npz") == command.json(
        "check", *flags, *state
    )
    command("run", *flags, "-o", "plain.npz")
    kept, plain = np.load(tmp_path / "kept.npz"), np.load(tmp_path / "plain.npz")
    assert_close([kept[name] for name in plain], list(plain.values()))
    assert command.json("bench", *flags, *state, "--iterations", 2)["median_s"] > 0


@pytest.mark.parametrize(
    ("state", "words"),
    [
        (["next_a"], "present=past"),
        (["nxt_a=a"], "did you mean 'next_a'"),
        (["last_*=*"], "matches"),
        (["more=a"], "int64"),
        (["y=a"], "different shapes"),
        (["next_a=a", "next_b=a"], "twice"),
    ],
)
def test_wrong_state(state, words):
    with pytest.raises(quadrel.InputError, match=words):
        quadrel.InferenceSession(recurrence(), state=state)


@pytest.mark.parametrize(
    "options",
    [
        {"devices": 2, "shard": "pipeline"},
        {"devices": 3, "shard": "tensor"},
        {"devices": 2, "shard": "data"},
        {"streaming": "all"},
    ],
    ids=str,
)
def test_state_stays_on_chips_that_shard_or_stream(options):
    talk = Conversation(decoder(), **options)
    for tokens in (5, 1, 1, 3):
        talk.say(tokens)
    talk.say(1, names=("y", "present.key", "present.value"))


def test_an_input_alone_stays_as_it_was_given():
    """As an encoder's output does, for the steps of its decoder."""
    model = models.parse(
        """(float[1, 64] x, float[frames, 64] memory) => (float[1, frames] y) {
            y = Gemm<transB = 1>(x, memory) }"""
    )
    session = quadrel.InferenceSession(model, state="mem*")
    for seed, frames in enumerate((1500, 1500, 700)):
        memory = normal(frames, 64, seed=seed)
        for given in ({"memory": memory}, {}):
            x = normal(1, 64, seed=9 + len(given))
            assert_close(session.run(None, {"x": x, **given})[0], x @ memory.T)
    assert session.compile_count == 2
    copied = quadrel.check(model, dims={"frames": 700}).to_dict()["cycles"]["host"]
    assert session.report().to_dict()["cycles"]["host"] < copied / 2
    with pytest.raises(quadrel.InputError, match="no input matches 'y'"):
        quadrel.InferenceSession(model, state="y")
